/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_braid_check: takes one host, or two, through the steps. */
#include "check.h"

#include <fnmatch.h>
#include <signal.h>
#include <time.h>

#define MOST_STEPS 64

/* What each host says first.  All but the steps must be alike. */
struct greeting {
	char program[48];
	uint32_t step_count, host_size;
	uint64_t steps;
};

struct run {
	struct check_options options;
	struct fx_remote peer;
	uint64_t steps; /* a bit for each that is to run */
	struct check_host here, there;
	size_t passed, failed, skipped;
	double figures[MOST_STEPS][FIGURES];
};

static uint64_t choose_steps(const char *pattern)
{
	uint64_t steps = 0;

	for (size_t i = 0; i < check_step_count; i++)
		if (!pattern || !fnmatch(pattern, check_steps[i].name, 0))
			steps |= 1ULL << i;
	if (!steps)
		check_give_up(
			"no step matches '%s'; fi_braid_check(1) has their names",
			pattern);
	return steps | 1;
}

static void need_host(const char *who, const struct check_host *host)
{
	if (host->outcome.verdict == VERDICT_OK)
		return;
	check_say("%s cannot be checked:\n", who);
	check_say_cause("", &host->outcome);
	check_record("%s", host->outcome.log);
	check_finish(CHECK_CANNOT_RUN);
}

static void greet(struct run *run)
{
	struct greeting theirs,
		mine = { "fi_braid_check " PACKAGE_VERSION, check_step_count,
			 sizeof(run->here), run->steps };

	check_send(run->peer.fd, &mine, sizeof(mine));
	check_receive(run->peer.fd, &theirs, sizeof(theirs));
	if (memcmp(&mine, &theirs, offsetof(struct greeting, steps)) != 0)
		check_give_up("the peer is not %s on a machine like this one",
			      mine.program);
	run->steps &= theirs.steps;
}

static void receive_host(struct run *run)
{
	struct check_host *host = &run->there;

	check_receive(run->peer.fd, host, sizeof(*host));
	host->outcome.text[sizeof(host->outcome.text) - 1] = '\0';
	host->outcome.log[sizeof(host->outcome.log) - 1] = '\0';
	host->address[sizeof(host->address) - 1] = '\0';
	host->summary[sizeof(host->summary) - 1] = '\0';
	host->details[sizeof(host->details) - 1] = '\0';
	need_host("the peer", host);
}

/* The listener chooses its address, and the caller one that reaches it. */
static void meet(struct run *run)
{
	char met_at[CHECK_ADDRESS_SIZE];
	bool caller = !run->options.listen;

	run->peer =
		(struct fx_remote){ check_meet(&run->options, met_at), caller };
	greet(run);
	if (caller)
		receive_host(run);
	check_survey(&run->options, met_at, caller ? run->there.address : NULL,
		     &run->here);
	check_send(run->peer.fd, &run->here, sizeof(run->here));
	need_host("this host", &run->here);
	if (!caller)
		receive_host(run);
}

static void say_causes(const struct run *run, const struct check_outcome *mine,
		       const struct check_outcome *theirs)
{
	if (mine->verdict == VERDICT_FAILED)
		check_say_cause(run->peer.fd < 0 ? "" : "here: ", mine);
	if (theirs->verdict == VERDICT_FAILED)
		check_say_cause("peer: ", theirs);
}

/* The verbs provider is only the yardstick, so its failure is not braid's. */
static void take_step(struct run *run, size_t index)
{
	const struct check_step *step = &check_steps[index];
	struct check_outcome mine, theirs = { 0 };
	const struct check_outcome *worse;
	double start = fx_now();

	check_run_step(step, run->here.address, &run->peer, &mine, &theirs);
	worse = theirs.verdict > mine.verdict ? &theirs : &mine;
	if (worse->verdict == VERDICT_OK) {
		check_say("ok      %5.1f s%s%s\n", fx_now() - start,
			  *mine.text ? "  " : "", mine.text);
		memcpy(run->figures[index], mine.figures, sizeof(mine.figures));
		run->passed++;
	} else if (worse->verdict == VERDICT_SKIPPED) {
		check_say("skipped: %s%s\n",
			  worse == &mine ? "" : "peer: ", worse->text);
		run->skipped++;
	} else if (step->config.provider) {
		check_say("skipped: %s has failed\n", step->config.provider);
		run->skipped++;
	} else {
		check_say("FAILED  %5.1f s\n", fx_now() - start);
		run->failed++;
	}
	say_causes(run, &mine, &theirs);
	if (*mine.log)
		check_record("--- log of this host\n%s\n", mine.log);
	if (*theirs.log)
		check_record("--- log of the peer\n%s\n", theirs.log);
}

static void take_steps(struct run *run)
{
	int number = 0, total = __builtin_popcountll(run->steps);

	for (size_t i = 0; i < check_step_count; i++) {
		if (!(run->steps >> i & 1))
			continue;
		check_say("[%2d/%d] %-18s ", ++number, total,
			  check_steps[i].name);
		take_step(run, i);
		if (!i && run->failed) {
			check_say(
				"The other steps were not run. Try fi_braid_doctor%s%s\n",
				*run->there.address ? " " : "",
				run->there.address);
			return;
		}
	}
}

static void say_figures(const struct run *run)
{
	bool headed = false;

	for (size_t i = 0; i < check_step_count; i++) {
		const struct fx_config *config = &check_steps[i].config;
		const double *figures = run->figures[i];

		if (figures[FIGURE_LATENCY] == 0)
			continue;
		if (!headed)
			check_say("\n%-18s %16s %16s %16s\n", "", "8 B latency",
				  "1 MiB sends", "1 MiB writes");
		headed = true;
		check_say("%s %-14s %13.2f us %11.1f MB/s %11.1f MB/s\n",
			  config->type == FI_EP_MSG ? "MSG" : "RDM",
			  config->provider ? config->provider : "braid",
			  figures[FIGURE_LATENCY], figures[FIGURE_SEND],
			  figures[FIGURE_WRITE]);
	}
}

static void open_report(const char *path)
{
	time_t now = time(NULL);
	char date[32];

	check_report_open(path);
	strftime(date, sizeof(date), "%F %T UTC", gmtime(&now));
	check_record("fi_braid_check " PACKAGE_VERSION ", %s\n", date);
}

int main(int argc, char **argv)
{
	static struct run run = { .peer = { -1, true } };

	run.options = check_read_options(argc, argv);
	run.steps = choose_steps(run.options.only);
	if (run.options.report)
		open_report(run.options.report);

	/* With its usual universe, ofi_rxm's CQ is too long for some devices.
	 */
	if (setenv("FI_LOG_LEVEL", "warn", 0) ||
	    setenv("FI_UNIVERSE_SIZE", "16", 0))
		check_give_up("out of memory");
	signal(SIGCHLD, SIG_DFL);

	/* Nobody should wait for a peer only to learn that braid is missing. */
	check_survey(&run.options, NULL, NULL, &run.here);
	need_host("this host", &run.here);
	if (run.options.listen || run.options.peer)
		meet(&run);
	check_say("this host: %s\n", run.here.summary);
	check_record("%s\n", run.here.details);
	if (run.peer.fd >= 0) {
		check_say("the peer:  %s\n", run.there.summary);
		check_record("%s\n", run.there.details);
	}
	take_steps(&run);
	say_figures(&run);
	check_say("\n%zu passed, %zu failed, %zu skipped\n", run.passed,
		  run.failed, run.skipped);
	if (run.failed && !run.options.report)
		check_say(
			"For a bug report, run it again with --report FILE.\n");
	check_finish(run.failed ? CHECK_FAILED : CHECK_PASSED);
}
