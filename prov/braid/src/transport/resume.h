/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The worker's part in replacing a lost ordered lane (cm/rejoin.h).  It drains
 * the lane, so that its counts of what has arrived are final, and makes a new
 * one.  When that is up, the peer's counts decide what is replayed.
 */
#ifndef BRAID_TRANSPORT_RESUME_H
#define BRAID_TRANSPORT_RESUME_H

#include "transport/conn.h"

/*
 * For the task of a suspended connection, which this has posted again if it
 * must wait.  Polls.  braid_conn_sync() must precede and follow it.
 */
void braid_resume_step(struct braid_conn *conn);

#endif
