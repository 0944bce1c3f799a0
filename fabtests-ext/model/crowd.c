/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The other peers of the model test's players. */
#include "crowd.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "../common/rdm.h"

#define READERS 3
#define NOTICE_SEED 7
#define LONGEST_PAUSE_US 4000

static struct crowd {
	char notice[256];
	struct fid_mr *mr;
	uint64_t addr, key;
	struct fx_side readers[READERS];
	atomic_bool stopping;
	pthread_t thread;
} crowds[2];

/* How often the players' own connection has been parked. */
static atomic_ulong partings;
static _Thread_local struct player *own;

static void *read_in_turn(void *argument)
{
	struct crowd *crowd = argument;
	uint64_t state = crowd->key;

	for (size_t i = 0; !crowd->stopping; i++) {
		struct fx_side *side = &crowd->readers[i % READERS];

		memset(side->buf, 0, sizeof(crowd->notice));
		FX_POST(side,
			fi_read(side->ep, side->buf, sizeof(crowd->notice),
				side->desc, side->peer_addr, crowd->addr,
				crowd->key, side->buf));
		fx_find_tx(side, 0);
		CHECK_PAYLOAD(side->buf, sizeof(crowd->notice), NOTICE_SEED);
		usleep(fx_random(&state) % LONGEST_PAUSE_US);
	}
	return NULL;
}

void crowd_prepare(void)
{
	CHECK_OK(setenv("FI_BRAID_MAX_CONNECTIONS", "2", 1));
}

void crowd_gather(struct player *player)
{
	struct crowd *crowd = &crowds[player->remote.first];
	const struct fx_config config = fx_rdm((struct fx_config){
		.caps = FI_RMA, .progress = FI_PROGRESS_AUTO });

	own = player;
	fx_fill(crowd->notice, sizeof(crowd->notice), NOTICE_SEED);
	crowd->mr = fx_register(&player->side, crowd->notice,
				sizeof(crowd->notice), FI_REMOTE_READ);
	crowd->addr = fx_rma_addr(&player->side, crowd->notice);
	crowd->key = fi_mr_key(crowd->mr);
	for (size_t i = 0; i < READERS; i++) {
		struct fx_side *side = &crowd->readers[i];

		fx_open(side, &config);
		side->ep = fx_endpoint(side, side->info);
		side->peer_addr = fx_insert(side, player->side.ep);
	}
	CHECK_OK(pthread_create(&crowd->thread, NULL, read_in_turn, crowd));
}

/* A player's other parkings are those of its readers, or soon will be. */
bool crowd_needs_more_parking(void)
{
	struct crowd *crowd = &crowds[own->remote.first];
	uint64_t all = fx_faults(own->side.ep).parked, readers = 0;

	if (!own->remote.first)
		return false;
	for (size_t i = 0; i < READERS; i++)
		readers += fx_faults(crowd->readers[i].ep).parked + 1;
	partings = all > readers ? all - readers : 0;
	return partings < fx_env_number("BRAID_PARKINGS", 10);
}

void crowd_disperse(struct player *player)
{
	struct crowd *crowd = &crowds[player->remote.first];

	crowd->stopping = true;
	CHECK_OK(pthread_join(crowd->thread, NULL));
	if (player->remote.first)
		printf("%lu rounds; %llu parkings, at least %lu of them between the players\n",
		       player->round,
		       (unsigned long long)fx_faults(player->side.ep).parked,
		       (unsigned long)partings);
	for (size_t i = 0; i < READERS; i++)
		fx_close(&crowd->readers[i]);
	CHECK_OK(fi_close(&crowd->mr->fid));
}
