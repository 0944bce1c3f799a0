/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which way each lane goes: between which ports, and with which flow label.
 * Call these with the control lock.
 */
#ifndef BRAID_CM_PATH_H
#define BRAID_CM_PATH_H

#include "cm/conn.h"

/* Each end names its other ports, and pairs the peer's with its own. */
void braid_paths_offer(const struct braid_cm_conn *conn,
		       struct braid_cm_data *cm_data);
void braid_paths_pair(struct braid_cm_conn *conn);

/* The index of the path that an id is on; paths.count if it is on none. */
uint8_t braid_paths_find(const struct braid_cm_conn *conn,
			 const struct rdma_cm_id *id);

/* Whether some path leaves by another port than this one. */
bool braid_paths_avoid(const struct braid_cm_conn *conn, uint8_t port);

/* These two give a path to the peer's join listener. */
struct braid_path braid_paths_for_side(const struct braid_cm_conn *conn,
				       unsigned int turn);
/* Lane 0 stays where it last tried, unless that is `suspect` or down. */
struct braid_path braid_paths_for_ordered(struct braid_cm_conn *conn,
					  bool suspect);

/* Lane 0 is up again, and side lanes follow it unless they are spread. */
void braid_paths_settle(struct braid_cm_conn *conn);

/* Gives a lane its flow label, before it calls or answers. */
void braid_paths_label(struct braid_cm_lane *lane);

#endif
