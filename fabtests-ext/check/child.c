/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Runs a step in a child process and learns how it ended.  Between two hosts
 * the parents relay what the children say to each other, so that their one
 * connection is still in order after a child has died in mid-sentence.
 */
#include "check.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* An end whose peer has given up has this long to find a cause of its own. */
#define GRACE_MILLISECONDS 1000
#define RELAY_SIZE 1024

/* A frame is a length and so many bytes; after length 0 comes an outcome. */
typedef uint32_t frame_length;

struct child {
	pid_t pid;
	int output, log;
	struct check_outcome *shared;
	size_t size;
	bool stopped;
};

struct job {
	const struct check_step *step;
	const char *address;
	int link; /* to the parent, or -1 with both ends here */
	bool first;
};

static void start(struct child *child, void (*body)(void *, const void *),
		  const void *arg, size_t size)
{
	*child = (struct child){
		.output = memfd_create("output", MFD_CLOEXEC),
		.log = memfd_create("log", MFD_CLOEXEC),
		.shared = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		.size = size,
	};
	if (child->output < 0 || child->log < 0 ||
	    child->shared == MAP_FAILED || (child->pid = fork()) < 0)
		check_give_up("cannot start a process: %s", strerror(errno));
	if (child->pid)
		return;
	CHECK(dup2(child->output, STDOUT_FILENO) >= 0);
	CHECK(dup2(child->log, STDERR_FILENO) >= 0);
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	alarm(CHECK_STEP_SECONDS);
	body(child->shared, arg);
	exit(EXIT_SUCCESS);
}

static void read_text(int fd, char *text, size_t size)
{
	ssize_t len = pread(fd, text, size - 1, 0);

	text[len > 0 ? len : 0] = '\0';
}

/* The harness prints "PATH:LINE: CAUSE", or "skipping: CAUSE". */
static void read_cause(int output, struct check_outcome *outcome)
{
	char line[sizeof(outcome->text) / 2];
	char *cause, *file;

	read_text(output, line, sizeof(line));
	*strchrnul(line, '\n') = '\0';
	cause = strstr(line, ": ");
	if (!cause) {
		snprintf(outcome->text, sizeof(outcome->text),
			 "the process ended early %s", line);
		return;
	}
	*cause = '\0';
	file = strrchr(line, '/');
	if (outcome->verdict == VERDICT_SKIPPED)
		snprintf(outcome->text, sizeof(outcome->text), "%s", cause + 2);
	else
		snprintf(outcome->text, sizeof(outcome->text), "%s (%.64s)",
			 cause + 2, file ? file + 1 : line);
}

static void judge(const struct child *child, int status)
{
	struct check_outcome *outcome = child->shared;

	outcome->verdict = VERDICT_FAILED;
	if (!status) {
		outcome->verdict = VERDICT_OK;
	} else if (WIFEXITED(status)) {
		if (WEXITSTATUS(status) == FX_EXIT_SKIP)
			outcome->verdict = VERDICT_SKIPPED;
		read_cause(child->output, outcome);
	} else if (child->stopped) {
		outcome->verdict = VERDICT_STOPPED;
	} else if (WTERMSIG(status) == SIGALRM) {
		snprintf(outcome->text, sizeof(outcome->text),
			 "it did not finish in %d s", CHECK_STEP_SECONDS);
	} else {
		snprintf(outcome->text, sizeof(outcome->text),
			 "the process was killed: %s",
			 strsignal(WTERMSIG(status)));
	}
}

static void reap(struct child *child, void *result)
{
	int status;

	if (waitpid(child->pid, &status, 0) != child->pid)
		check_give_up("cannot wait for a process: %s", strerror(errno));
	judge(child, status);
	read_text(child->log, child->shared->log, sizeof(child->shared->log));
	memcpy(result, child->shared, child->size);
	munmap(child->shared, child->size);
	close(child->output);
	close(child->log);
}

void check_in_child(void (*body)(void *shared, const void *arg),
		    const void *arg, void *shared, size_t size)
{
	struct child child;

	start(&child, body, arg, size);
	reap(&child, shared);
}

static void open_link(int fds[2])
{
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		check_give_up("cannot open a socket: %s", strerror(errno));
}

static void *play_second(void *arg)
{
	const struct job *job = arg;
	struct check_outcome unused = { 0 };
	struct check_end end = { .remote = { job->link, false },
				 .outcome = &unused };

	check_play(job->step, &end);
	return NULL;
}

static void play(void *outcome, const void *arg)
{
	struct job job = *(const struct job *)arg;
	const char *core = job.step->config.provider ? "verbs" : "braid";
	struct check_end end = { .remote = { job.link, job.first },
				 .outcome = outcome };
	pthread_t second;
	int fds[2];

	CHECK_OK(setenv("FI_PROVIDER", core, 1));
	CHECK_OK(setenv("BRAID_ADDR", job.address, 1));
	if (job.link >= 0) {
		check_play(job.step, &end);
		return;
	}
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	end.remote = (struct fx_remote){ fds[0], true };
	job.link = fds[1];
	CHECK_OK(pthread_create(&second, NULL, play_second, &job));
	check_play(job.step, &end);
	CHECK_OK(pthread_join(second, NULL));
}

/* Returns false once the child has closed its end, by ending. */
static bool pass_out(int link, int peer)
{
	char bytes[RELAY_SIZE];
	ssize_t len = read(link, bytes, sizeof(bytes));

	if (len <= 0)
		return false;
	check_send(peer, &(frame_length){ len }, sizeof(frame_length));
	check_send(peer, bytes, len);
	return true;
}

/* Returns false with the peer's outcome.  A child that has ended hears nothing.
 */
static bool pass_in(int peer, int link, struct check_outcome *theirs)
{
	char bytes[RELAY_SIZE];
	frame_length len;

	check_receive(peer, &len, sizeof(len));
	if (len > sizeof(bytes))
		check_give_up("the peer has sent nonsense");
	if (len) {
		check_receive(peer, bytes, len);
		send(link, bytes, len, MSG_NOSIGNAL);
		return true;
	}
	check_receive(peer, theirs, sizeof(*theirs));
	theirs->text[sizeof(theirs->text) - 1] = '\0';
	theirs->log[sizeof(theirs->log) - 1] = '\0';
	if (theirs->verdict > VERDICT_FAILED)
		check_give_up("the peer has sent nonsense");
	return false;
}

static void relay(struct child *child, int link, int peer,
		  struct check_outcome *mine, struct check_outcome *theirs)
{
	struct pollfd fds[] = { { link, POLLIN, 0 }, { peer, POLLIN, 0 } };
	int limit = -1;

	do {
		fds[0].revents = fds[1].revents = 0;
		if (!poll(fds, FX_COUNT(fds), limit))
			child->stopped = !kill(child->pid, SIGKILL);
		if (fds[1].revents && !pass_in(peer, link, theirs)) {
			fds[1].fd = -1;
			if (theirs->verdict != VERDICT_OK)
				limit = GRACE_MILLISECONDS;
		}
	} while (!fds[0].revents || pass_out(link, peer));

	reap(child, mine);
	check_send(peer, &(frame_length){ 0 }, sizeof(frame_length));
	check_send(peer, mine, sizeof(*mine));
	while (fds[1].fd >= 0 && pass_in(peer, link, theirs))
		;
}

void check_run_step(const struct check_step *step, const char *address,
		    const struct fx_remote *peer, struct check_outcome *mine,
		    struct check_outcome *theirs)
{
	struct job job = { step, address, -1, peer->first };
	struct child child;
	int fds[2];

	if (peer->fd < 0) {
		check_in_child(play, &job, mine, sizeof(*mine));
		return;
	}
	open_link(fds);
	job.link = fds[1];
	start(&child, play, &job, sizeof(*mine));
	close(fds[1]);
	relay(&child, fds[0], peer->fd, mine, theirs);
	close(fds[0]);
}
