/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The parts of fi_braid_check.  Only child processes call libfabric, one for
 * each step, so that a crash or a hang costs that step alone.
 */
#ifndef FX_CHECK_H
#define FX_CHECK_H

#include "../common/rdm.h"
#include "../common/remote.h"

#define CHECK_LARGEST (4 * FX_MIB)
#define CHECK_BUFFER (2 * CHECK_LARGEST)
#define CHECK_STEP_SECONDS 120
#define CHECK_ADDRESS_SIZE 80

enum check_status {
	CHECK_PASSED,
	CHECK_FAILED,
	CHECK_CANNOT_RUN
};

struct check_options {
	const char *peer, *port; /* no peer: listen, or stay on this host */
	const char *address, *device;
	const char *only; /* a pattern of the steps' names */
	const char *report;
	unsigned int wait_seconds;
	bool listen;
};

/* Of the verdicts of two ends, the greater is the step's. */
enum check_verdict {
	VERDICT_OK,
	VERDICT_STOPPED, /* because the other end had given up */
	VERDICT_SKIPPED,
	VERDICT_FAILED
};

enum check_figure {
	FIGURE_LATENCY, /* microseconds, one way */
	FIGURE_SEND, /* MB/s */
	FIGURE_WRITE,
	FIGURES
};

/* What a child leaves.  This and the next cross to the peer as they are. */
struct check_outcome {
	uint32_t verdict;
	double figures[FIGURES];
	char text[512]; /* the cause of a failure or a skip, or a remark */
	char log[8192];
};

struct check_host {
	struct check_outcome outcome;
	char address[CHECK_ADDRESS_SIZE];
	char summary[512];
	char details[16384];
};

/* One end of a step.  On one host the other end is a thread. */
struct check_end {
	struct fx_remote remote;
	struct fx_side side;
	struct check_outcome *outcome;
};

struct check_step {
	const char *name;
	void (*run)(struct check_end *end); /* with the ends joined */
	struct fx_config config; /* no provider: braid */
};

/* options.c.  Ends the program if the command line is wrong. */
struct check_options check_read_options(int argc, char **argv);

/* steps.c.  The first step is the one without which no other can pass. */
extern const struct check_step check_steps[];
extern const size_t check_step_count;

void check_play(const struct check_step *step, struct check_end *end);

/* traffic.c and speed.c */
void check_connect(struct check_end *end);
void check_sends(struct check_end *end);
void check_tagged(struct check_end *end);
void check_writes(struct check_end *end);
void check_reads(struct check_end *end);
void check_cq_data(struct check_end *end);
void check_atomics(struct check_end *end);
void check_resume(struct check_end *end);
void check_speed(struct check_end *end);

/*
 * survey.c: chooses this end's address and describes its device.  `met_at` is
 * this host's address in the meeting, and `far` the peer's choice; each may be
 * NULL.
 */
void check_survey(const struct check_options *options, const char *met_at,
		  const char *far, struct check_host *host);

/* child.c: `body` fills `shared`, which starts with an outcome, in a child. */
void check_in_child(void (*body)(void *shared, const void *arg),
		    const void *arg, void *shared, size_t size);

/* If the peer's fd is -1 both ends run here, and `theirs` is left as it is. */
void check_run_step(const struct check_step *step, const char *address,
		    const struct fx_remote *peer, struct check_outcome *mine,
		    struct check_outcome *theirs);

/* meet.c.  These end the program if the peer is missing, gone or silent. */
int check_meet(const struct check_options *options,
	       char met_at[CHECK_ADDRESS_SIZE]);
void check_send(int peer, const void *bytes, size_t len);
void check_receive(int peer, void *bytes, size_t len);

/* print.c.  All that is said goes to the report too. */
void check_report_open(const char *path);
void check_say(const char *format, ...) FX_PRINTF(1);
void check_record(const char *format, ...) FX_PRINTF(1);
void check_say_cause(const char *who, const struct check_outcome *outcome);
_Noreturn void check_finish(enum check_status status);
_Noreturn void check_give_up(const char *format, ...) FX_PRINTF(1);

#endif /* FX_CHECK_H */
