/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What becomes of the operations whose requests a lost ordered lane had not
 * completed.  The peer's QP carried requests out in order until it stopped, so
 * its receipt marks a place in the queue.  The count of messages marks it to
 * within the one-sided operations between two messages, and the count of
 * packets, where the peer's device has one, exactly.
 */
#ifndef BRAID_TRANSPORT_REPLAY_H
#define BRAID_TRANSPORT_REPLAY_H

#include "transport/conn.h"

/*
 * Settles each such operation: as done, to be posted again, or failed.  Returns
 * false, having failed the connection, if the receipt cannot be true.
 */
bool braid_replay(struct braid_conn *conn, const struct braid_receipt *receipt);

#endif
