/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Waiting for a side's events and completions, and for their absence. */
#ifndef FX_WAIT_H
#define FX_WAIT_H

#include "side.h"

/* Drives this side and its peer once, and consumes no completion. */
void fx_progress(struct fx_side *side);

/* The next event or error.  The caller frees the info of a request. */
struct fx_event fx_next_event(struct fx_side *side);
struct fx_event fx_expect_event(struct fx_side *side, uint32_t type);
struct fx_event fx_expect_eq_error(struct fx_side *side, int err);

/*
 * Reads one completion, good or bad.  Fields that the CQ's format lacks are
 * zero, and err_data lasts until this thread's next read.
 */
bool fx_poll(struct fid_cq *cq, struct fi_cq_err_entry *entry);
struct fi_cq_err_entry fx_next(struct fx_side *side, struct fid_cq *cq);

/* The next completion has this context and error; 0 stands for success. */
struct fi_cq_err_entry fx_expect(struct fx_side *side, struct fid_cq *cq,
				 const void *context, int err);
struct fi_cq_err_entry fx_expect_tx(struct fx_side *side, const void *context);
struct fi_cq_err_entry fx_expect_rx(struct fx_side *side, const void *context,
				    size_t len);

/* The text of an error entry, which lasts as its err_data does. */
const char *fx_error_text(struct fid_cq *cq,
			  const struct fi_cq_err_entry *entry);

/* No event and no completion comes for a moment. */
void fx_expect_quiet(struct fx_side *side);

/* Repeats a call, with progress, while it returns -FI_EAGAIN. */
#define FX_POST(side, call)                                                    \
	do {                                                                   \
		double since_ = 0;                                             \
		ssize_t ret_;                                                  \
		while ((ret_ = (call)) == -FI_EAGAIN) {                        \
			fx_progress(side);                                     \
			fx_idle(&since_, #call);                               \
		}                                                              \
		fx_check_eq(__FILE__, __LINE__, #call, ret_, 0);               \
	} while (0)

#endif /* FX_WAIT_H */
