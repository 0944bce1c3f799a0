/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Each RDM player gets three more peers, which read from it in turn.  With a
 * limit of two connections, the players' own is parked again and again.
 */
#ifndef FX_CROWD_H
#define FX_CROWD_H

#include "play.h"

/* Call before the first call of libfabric. */
void crowd_prepare(void);

/* For struct game. */
void crowd_gather(struct player *player);
bool crowd_needs_more_parking(void);
void crowd_disperse(struct player *player);

#endif /* FX_CROWD_H */
