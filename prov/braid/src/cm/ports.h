/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A device's other ports: lanes placed on them (FI_BRAID_SPREAD_PORTS), and
 * InfiniBand's automatic path migration.  Call these with the control lock.
 */
#ifndef BRAID_CM_PORTS_H
#define BRAID_CM_PORTS_H

#include "cm/join.h"

/* The listener names its other ports; the caller pairs them with its own. */
void braid_ports_offer(const struct braid_cm_conn *conn,
		       struct braid_cm_data *accept);
void braid_ports_pair(struct braid_cm_conn *conn);
void braid_ports_changed(struct braid_cm_conn *conn, uint8_t port, bool up);

/* Picks this end's alternate path; returns its LID, or 0. */
uint16_t braid_migrate_choose(struct braid_cm_conn *conn);
void braid_migrate_start(struct braid_cm_lane *lane);
void braid_migrate_moved(struct braid_cm_lane *lane, bool success);

#endif
