/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sleeping until a CQ or a counter has news, while progress goes on. */
#ifndef BRAID_API_WAIT_H
#define BRAID_API_WAIT_H

#include "api/domain.h"
#include "api/wait_set.h"
#include "util/thread.h"

struct braid_wait {
	bool armed; /* someone wants the signal set */
	bool led; /* a thread sleeps on the descriptor; others follow it */
	enum fi_wait_obj kind;
	int signal_fd;
	int fd; /* readable for the signal, or when progress is due */
	pthread_cond_t followers;
	struct braid_wait_member member;
};

/* Call these two with no lock, and the first once has_news() can work. */
int braid_wait_open(struct braid_wait *wait, struct braid_worker *worker,
		    enum fi_wait_obj kind, struct fid_wait *set,
		    bool (*has_news)(struct braid_wait_member *member));
void braid_wait_close(struct braid_wait *wait);

/*
 * To sleep: arm, which makes progress; look at the object; then sleep, or let
 * the application sleep on the descriptor.
 */
void braid_wait_arm(struct braid_wait *wait, struct braid_worker *worker);

/* Leaves the worker meanwhile.  False if the time is up or a signal came. */
bool braid_wait_sleep(struct braid_wait *wait, struct braid_worker *worker,
		      uint64_t deadline);

static inline void braid_wait_wake(struct braid_wait *wait)
{
	if (braid_unlikely(wait->armed)) {
		wait->armed = false;
		braid_signal_set(wait->signal_fd);
	}
}

#endif
