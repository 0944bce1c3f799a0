/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The model test while QPs are forced into the error state behind the
 * provider's back, BRAID_FAULTS times.  This program stands between the
 * provider and two calls of libibverbs to learn which QPs there are.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#include "../common/inspect.h"
#include "crowd.h"

#define MOST_QPS 256
#define LONGEST_PAUSE_US 120000
/* One in so many QPs fails in its handshake, as soon as it can send. */
#define EARLY_ODDS 5

static struct {
	pthread_mutex_t lock;
	struct ibv_qp *qps[MOST_QPS];
	size_t count;
	uint64_t state;
	bool on;
	unsigned long faults, early;
	pthread_t thread;
} breaker = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void *from_verbs(const char *name)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
	void *call = verbs ? dlsym(verbs, name) : NULL;

	CHECK(call);
	dlclose(verbs);
	return call;
}

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	__typeof__(ibv_modify_qp) *call = from_verbs("ibv_modify_qp");

	return call(qp, attr, mask);
}

/* The next two need the lock. */
static void forget(const struct ibv_qp *qp)
{
	for (size_t i = 0; i < breaker.count; i++)
		if (breaker.qps[i] == qp)
			breaker.qps[i] = breaker.qps[--breaker.count];
}

static void force_error(struct ibv_qp *qp)
{
	forget(qp);
	CHECK_OK(modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			IBV_QP_STATE));
	breaker.faults++;
}

/* A lane retries for a missing receive; the QP of memory windows does not. */
__attribute__((visibility("default"))) int ibv_modify_qp(
	struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	int ret = modify(qp, attr, attr_mask);

	if (ret || !(attr_mask & IBV_QP_STATE))
		return ret;
	pthread_mutex_lock(&breaker.lock);
	forget(qp);
	if (attr->qp_state == IBV_QPS_RTS && attr->rnr_retry) {
		CHECK(breaker.count < MOST_QPS);
		breaker.qps[breaker.count++] = qp;
		if (breaker.on && !(fx_random(&breaker.state) % EARLY_ODDS)) {
			force_error(qp);
			breaker.early++;
		}
	}
	pthread_mutex_unlock(&breaker.lock);
	return 0;
}

__attribute__((visibility("default"))) int ibv_destroy_qp(struct ibv_qp *qp)
{
	__typeof__(ibv_destroy_qp) *call = from_verbs("ibv_destroy_qp");

	pthread_mutex_lock(&breaker.lock);
	forget(qp);
	pthread_mutex_unlock(&breaker.lock);
	return call(qp);
}

static void *break_qps(void *unused)
{
	pthread_mutex_lock(&breaker.lock);
	while (breaker.on) {
		uint64_t draw = fx_random(&breaker.state);

		if (breaker.count)
			force_error(breaker.qps[(draw >> 32) % breaker.count]);
		pthread_mutex_unlock(&breaker.lock);
		usleep(draw % LONGEST_PAUSE_US);
		pthread_mutex_lock(&breaker.lock);
	}
	pthread_mutex_unlock(&breaker.lock);
	return NULL;
}

static void switch_breaker(bool on)
{
	pthread_mutex_lock(&breaker.lock);
	breaker.on = on;
	pthread_mutex_unlock(&breaker.lock);
}

static void start_breaking(struct player *player)
{
	fx_remote_sync(&player->remote, &player->side);
	if (!player->remote.first)
		return;
	breaker.state = player->seed;
	switch_breaker(true);
	CHECK_OK(pthread_create(&breaker.thread, NULL, break_qps, NULL));
}

static bool needs_more_faults(void)
{
	bool more;

	pthread_mutex_lock(&breaker.lock);
	more = breaker.faults < fx_env_number("BRAID_FAULTS", 40) ||
	       !breaker.early;
	pthread_mutex_unlock(&breaker.lock);
	return more;
}

static void stop_breaking(struct player *player)
{
	struct fi_braid_fault_stats stats = fx_faults(player->side.ep);

	if (!player->remote.first)
		return;
	switch_breaker(false);
	CHECK_OK(pthread_join(breaker.thread, NULL));
	printf("%lu rounds; %lu faults, %lu of them in a handshake; %llu resumes; %llu operations replayed\n",
	       player->round, breaker.faults, breaker.early,
	       (unsigned long long)stats.resumes,
	       (unsigned long long)stats.replayed);
	CHECK(stats.resumes && !stats.unsettled);
}

static void play_broken(enum fi_ep_type type, size_t lanes)
{
	fx_need_braid();
	play_prepare();
	play_in_threads(&(struct game){ type, lanes, start_breaking,
					needs_more_faults, stop_breaking });
}

static void msg_lanes_1(void)
{
	play_broken(FI_EP_MSG, 1);
}

static void msg_lanes_3(void)
{
	play_broken(FI_EP_MSG, 3);
}

static void rdm_lanes_1(void)
{
	play_broken(FI_EP_RDM, 1);
}

static void rdm_lanes_3(void)
{
	play_broken(FI_EP_RDM, 3);
}

static void gather_and_break(struct player *player)
{
	crowd_gather(player);
	start_breaking(player);
}

static bool needs_more_of_either(void)
{
	return crowd_needs_more_parking() || needs_more_faults();
}

static void stop_and_disperse(struct player *player)
{
	stop_breaking(player);
	crowd_disperse(player);
}

static void rdm_crowded(void)
{
	fx_need_braid();
	play_prepare();
	crowd_prepare();
	play_in_threads(&(struct game){ FI_EP_RDM, 2, gather_and_break,
					needs_more_of_either,
					stop_and_disperse });
}

static const struct fx_case cases[] = {
	FX_CASE(msg_lanes_1), FX_CASE(msg_lanes_3), FX_CASE(rdm_lanes_1),
	FX_CASE(rdm_lanes_3), FX_CASE(rdm_crowded),
};

FX_MAIN(cases)
