/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Transfers between a side's buffer and its peer's.  A place is an offset into
 * the buffer, and an operation's context is the address of its local place.
 */
#ifndef FX_TRANSFER_H
#define FX_TRANSFER_H

#include "pair.h"

#define FX_IOVS 4

enum fx_op {
	FX_SEND,
	FX_RECV,
	FX_WRITE,
	FX_READ
};

struct fx_request {
	enum fx_op op;
	size_t at, len;
	size_t peer_at; /* RMA only */
	size_t iovs; /* adjacent pieces to cut the place into; default 1 */
	uint64_t flags;
	uint64_t data;
};

/* One attempt, through fi_sendmsg(), fi_recvmsg() and their RMA kin. */
ssize_t fx_try(struct fx_side *side, const struct fx_request *request);
void fx_post(struct fx_side *side, const struct fx_request *request);

/* These only post.  The send fills its place first. */
void fx_recv(struct fx_side *side, size_t at, size_t len);
void fx_send(struct fx_side *side, size_t at, size_t len, uint64_t seed);

/* The next completion is of the receive at this place, which holds this. */
struct fi_cq_err_entry fx_received(struct fx_side *side, size_t at, size_t len,
				   uint64_t seed);

/* Whole, checked transfers at place 0, with the peer in this thread. */
void fx_checked_send(struct fx_side *side, size_t len);
void fx_checked_write(struct fx_side *side, size_t len);
void fx_checked_read(struct fx_side *side, size_t len);

/* Spoils side->peer_key, and expects a write with it to fail. */
void fx_failed_write(struct fx_side *side);

/* A checked send each way. */
void fx_checked_exchange(struct fx_side *side, size_t len);

#endif /* FX_TRANSFER_H */
