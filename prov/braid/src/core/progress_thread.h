/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's own thread.  With FI_PROGRESS_AUTO it makes all progress.  With
 * manual progress it is a backstop: it sleeps unless something that the
 * provider has accepted is not in the device yet, and steps in only if the
 * application then makes no progress itself.
 */
#ifndef BRAID_CORE_PROGRESS_THREAD_H
#define BRAID_CORE_PROGRESS_THREAD_H

#include "core/progress.h"

/* Call these two without the domain's lock. */
int braid_progress_thread_start(struct braid_domain *domain);
void braid_progress_thread_stop(struct braid_domain *domain);

/* Any thread.  Has the tasks that are waiting run soon, by whomever. */
void braid_progress_insist(struct braid_domain *domain);

void braid_progress_toggle_debt(struct braid_domain *domain, bool *owes);

/*
 * Says whether an object holds work that needs progress to leave.  `*owes` is
 * the object's record of that, which must be false in the end.
 */
static inline void braid_progress_owe(struct braid_domain *domain, bool *owes,
				      bool now)
{
	if (braid_unlikely(*owes != now))
		braid_progress_toggle_debt(domain, owes);
}

#endif
