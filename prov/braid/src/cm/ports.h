/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Ports that go down and come up, and InfiniBand's automatic path migration.
 * Call these with the control lock.
 */
#ifndef BRAID_CM_PORTS_H
#define BRAID_CM_PORTS_H

#include "cm/join.h"

void braid_ports_changed(struct braid_cm_conn *conn, uint8_t port, bool up);

/* Picks this end's alternate path; returns its LID, or 0. */
uint16_t braid_migrate_choose(struct braid_cm_conn *conn);
void braid_migrate_start(struct braid_cm_lane *lane);
void braid_migrate_moved(struct braid_cm_lane *lane, bool success);

#endif
