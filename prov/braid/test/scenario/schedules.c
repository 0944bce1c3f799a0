/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Seeded schedules of transfers and faults.  Nothing may hang or leak, every
 * operation completes once and takes effect at most once, and only right bytes
 * make a success.  Most faults must be survived.  BRAID_ROUNDS
 * schedules are played in all, from the seed BRAID_SEED on.
 */
#include <unistd.h>

#include <rdma/fi_atomic.h>

#include "bed.h"

#define TRANSFERS 16
#define STRIPE_MIN (8 * FX_KIB)
#define SLOT (48 * FX_KIB)
#define TIMEOUT_MS 2000
#define LANE_TIMEOUT_MS 50
#define RETRY_MS 2
#define REUSED 0xeeULL

enum stage {
	UNPOSTED,
	POSTED,
	SUCCEEDED,
	FAILED
};

/* Transfer n has slot n of both buffers to itself. */
static struct transfer {
	struct fx_side *side;
	enum fx_op op;
	bool adds; /* the write is an atomic sum, of its seed and 0 */
	size_t at, len;
	uint64_t seed;
	enum stage tx, rx;
	bool landed; /* its destination has been checked and used again */
} transfers[TRANSFERS];

static struct {
	uint64_t state;
	enum fi_ep_type type;
	const char *profile;
	bool resumes; /* its connection is up, and can lose lane 0 */
	bool settles; /* every write, since the device counts packets */
	bool harmed; /* by a fault that need not be survived */
	bool failed;
	size_t outstanding[2]; /* transmits, receives */
	size_t datagrams;
} play;

static unsigned int pick(size_t count)
{
	return (unsigned int)(fx_random(&play.state) % count);
}

static char *source(const struct transfer *t)
{
	return (t->op == FX_READ ? t->side->peer : t->side)->buf + t->at;
}

static char *destination(const struct transfer *t)
{
	return (t->op == FX_READ ? t->side : t->side->peer)->buf + t->at;
}

static void plan(void)
{
	static const size_t lens[] = { 8,	    900,       STRIPE_MIN,
				       FX_PREFIXED, FX_MEDIUM, 47000 };
	static const enum fx_op ops[] = { FX_SEND, FX_SEND, FX_WRITE, FX_READ };
	bool dgram = play.type == FI_EP_DGRAM;

	for (size_t i = 0; i < TRANSFERS; i++) {
		struct transfer *t = &transfers[i];

		*t = (struct transfer){ .at = i * SLOT };
		t->side = pick(3) ? a : b;
		t->op = ops[pick(dgram ? 1 : FX_COUNT(ops))];
		t->len = lens[pick(dgram ? 2 : FX_COUNT(lens))] + i;
		t->seed = fx_random(&play.state);
		t->adds = t->op == FX_WRITE && a->config.caps & FI_ATOMIC &&
			  !pick(3);
		fx_fill(source(t), t->len, t->seed);
		if (t->adds)
			memcpy(source(t), &t->seed, sizeof(t->seed));
	}
}

/* Datagrams get lost, so each is known by its length. */
static const struct transfer *sender_of(const struct transfer *t, size_t len)
{
	if (play.type != FI_EP_DGRAM)
		return t;
	for (size_t i = 0; i < TRANSFERS; i++) {
		if (transfers[i].len == len && !(play.datagrams >> i & 1)) {
			play.datagrams |= 1U << i;
			return &transfers[i];
		}
	}
	FAIL("a datagram of %zu bytes was not sent, or came twice", len);
}

static void note_failure(struct fid_cq *cq, const struct fi_cq_err_entry *entry)
{
	if (!play.harmed &&
	    (play.settles ||
	     entry->prov_errno != FI_BRAID_CAUSE_OUTCOME_UNKNOWN))
		FAIL("an operation failed for no cause: %s: %s",
		     fi_strerror(entry->err),
		     fi_cq_strerror(cq, entry->prov_errno, entry->err_data,
				    NULL, 0));
	play.failed = true;
}

/* The buffers are the application's again, and it uses them. */
static void complete(struct fx_side *side, bool receive,
		     const struct fi_cq_err_entry *entry)
{
	size_t at = (size_t)((char *)entry->op_context - side->buf);
	struct transfer *t = &transfers[at / SLOT % TRANSFERS];
	enum stage *stage = receive ? &t->rx : &t->tx;
	const struct transfer *sent = t;

	CHECK(at == t->at && side == (receive ? t->side->peer : t->side));
	CHECK_EQ(*stage, POSTED);
	*stage = entry->err ? FAILED : SUCCEEDED;
	play.outstanding[receive]--;
	if (entry->err)
		note_failure(receive ? side->rx_cq : side->tx_cq, entry);
	if (!receive && t->op != FX_READ)
		fx_fill(source(t), t->len, REUSED);
	if (t->adds || t->landed ||
	    (!receive &&
	     (t->op == FX_SEND || (t->op == FX_WRITE && entry->err))))
		return;
	if (receive && !entry->err) {
		sent = sender_of(t, entry->len);
		CHECK_EQ(entry->len, sent->len);
	}
	if (!entry->err)
		CHECK_PAYLOAD(destination(t), sent->len, sent->seed);
	fx_fill(destination(t), t->len, REUSED);
	t->landed = true;
}

/* A target may watch its memory for a write that the device does in one. */
static void watch_writes(void)
{
	static char wanted[STRIPE_MIN];

	for (size_t i = 0; i < TRANSFERS && !a->config.own_keys; i++) {
		struct transfer *t = &transfers[i];

		if (t->op != FX_WRITE || t->adds || t->landed ||
		    t->tx != POSTED || t->len >= STRIPE_MIN)
			continue;
		fx_fill(wanted, t->len, t->seed);
		if (memcmp(destination(t), wanted, t->len) != 0)
			continue;
		/* This waits for the simulation to finish its copy. */
		sim_writes_in_flight();
		fx_fill(destination(t), t->len, REUSED);
		t->landed = true;
	}
}

static void reap(void)
{
	struct fi_cq_err_entry entry;

	watch_writes();
	for (int i = 0; i < 4; i++) {
		struct fx_side *side = i / 2 ? a : b;

		while (fx_poll(i % 2 ? side->rx_cq : side->tx_cq, &entry))
			complete(side, i % 2, &entry);
	}
}

static ssize_t try_post(const struct transfer *t, bool receive)
{
	struct fx_side *side = receive ? t->side->peer : t->side;
	char *place = side->buf + t->at;

	if (t->adds)
		return fi_atomic(side->ep, place, 1, NULL, side->peer_addr,
				 side->peer_buf + t->at, side->peer_key,
				 FI_UINT64, FI_SUM, place);
	if (play.type == FI_EP_RDM && receive)
		return fi_trecv(side->ep, place, SLOT, side->desc,
				FI_ADDR_UNSPEC, t->at, 0, place);
	if (play.type == FI_EP_RDM && t->op == FX_SEND)
		return fi_tsend(side->ep, place, t->len, side->desc,
				side->peer_addr, t->at, place);
	return fx_try(side,
		      &(struct fx_request){
			      .op = receive ? FX_RECV : t->op,
			      .at = t->at,
			      .peer_at = t->at,
			      .len = receive ? SLOT : t->len,
			      .flags = t->op == FX_WRITE ? FI_DELIVERY_COMPLETE
							 : 0 });
}

static void post(struct transfer *t, bool receive)
{
	double since = 0;
	ssize_t ret;

	while ((ret = try_post(t, receive)) == -FI_EAGAIN) {
		reap();
		fx_idle(&since, "room for an operation");
	}
	if (!play.harmed)
		CHECK_OK(ret);
	play.failed |= ret != 0;
	play.outstanding[receive] += !ret;
	*(receive ? &t->rx : &t->tx) = ret ? FAILED : POSTED;
}

/* On iWARP that would close the TCP connection, which is not simulated. */
static bool can_force_errors(void)
{
	return play.type != FI_EP_DGRAM && strcmp(play.profile, "iwarp") != 0;
}

static void hurt_qp(unsigned int device)
{
	struct sim_qp_info qps[BED_QPS];
	size_t count = bed_qps(device, qps);
	unsigned int which = pick(BED_QPS), how = pick(10), ms = 1 + pick(4);
	uint32_t qp_num;

	if (!count)
		return;
	qp_num = qps[which % count].qp_num;
	fprintf(stderr, "fault %u on QP %u\n", how, qp_num);
	play.harmed |=
		how >= 3 && !play.resumes &&
		(play.type != FI_EP_MSG || how >= 8 || which % count == 0 ||
		 fx_lane((device ? b : a)->ep, 0).qp_num == qp_num);
	if (how == 0)
		sim_delay_qp(qp_num, ms);
	else if (how < 3)
		sim_place_late(qp_num, 4 * ms);
	else if (how < 8)
		sim_break_qp(qp_num, how < 7 ? SIM_LOSE_REQUESTS + how - 3
					     : SIM_LOSE_ACKS);
	else if (can_force_errors())
		sim_fail_qp(qp_num);
}

/* The handshakes that a fault brings about meet one of their own. */
static void hurt_handshake(void)
{
	unsigned int step = pick(8), how = pick(4);

	fprintf(stderr, "fault %u at CM message %u\n", how, step);
	play.harmed |= !play.resumes;
	if (how < 2)
		sim_lose_cm(step, 1 + how);
	else if (can_force_errors())
		sim_fail_at_cm(step, how == 2);
}

/* The two faults that last for ever are rare, as each takes the time-out. */
static void hurt_device(unsigned int device)
{
	unsigned int kind = pick(128);
	bool has_two_ports = !strcmp(play.profile, "ports");

	fprintf(stderr, "fault %u on device %u\n", kind, device);
	if (kind < 24) {
		play.harmed |= play.type == FI_EP_DGRAM;
		sim_move_gids(device);
	} else if (kind == 24) {
		play.harmed = true;
		sim_remove_device(device);
	} else if (kind == 25 || (kind < 80 && has_two_ports && play.resumes)) {
		play.harmed |= !has_two_ports || !play.resumes;
		sim_set_port(device, 1, false);
	} else {
		play.harmed |= !play.resumes;
		sim_set_port(device, 1, false);
		usleep(pick(4 * RETRY_MS * 1000));
		sim_set_port(device, 1, true);
	}
}

static void inject_fault(void)
{
	unsigned int device = pick(2), kind = pick(8);

	if (kind == 0)
		hurt_device(device);
	else
		hurt_qp(device);
	if (kind >= 5)
		hurt_handshake();
}

static void post_all(void)
{
	bool late = !pick(3) && play.type != FI_EP_DGRAM &&
		    a->info->domain_attr->resource_mgmt == FI_RM_ENABLED;

	for (size_t i = 0; i < TRANSFERS; i++) {
		struct transfer *t = &transfers[i];

		if (!pick(TRANSFERS / 4))
			inject_fault();
		if (t->op == FX_SEND && !late)
			post(t, true);
		post(t, false);
		if (pick(2))
			reap();
	}
	for (size_t i = 0; late && i < TRANSFERS; i++)
		if (transfers[i].op == FX_SEND)
			post(&transfers[i], true);
}

/* A receive whose message may never come ends only if the application says. */
static void withdraw_receives(void)
{
	play.harmed = true;
	if (play.type == FI_EP_MSG) {
		fi_shutdown(a->ep, 0);
		fi_shutdown(b->ep, 0);
		return;
	}
	for (size_t i = 0; i < TRANSFERS; i++)
		if (transfers[i].rx == POSTED)
			fi_cancel(&transfers[i].side->peer->ep->fid,
				  destination(&transfers[i]));
}

#define REAP_UNTIL(condition)                                                  \
	for (double since_ = 0; reap(), !(condition);)                         \
	fx_idle(&since_, #condition)

static void check_sum(const struct transfer *t)
{
	uint64_t sum;

	memcpy(&sum, destination(t), sizeof(sum));
	CHECK(sum == t->seed || (!sum && t->tx == FAILED));
}

/* A message that has come twice would be taken for one of these. */
static void check_no_more_messages(void)
{
	for (struct fx_side *side = a; side; side = side == a ? b : NULL) {
		struct fx_side *peer = side->peer;

		if (play.type == FI_EP_RDM) {
			fx_post_trecv(peer, (struct fx_tagged){
						    .len = SLOT,
						    .ignore = FX_ANY_TAG });
			fx_tsend(side, 0, 5, 1, REUSED);
		} else {
			fx_recv(peer, 0, SLOT);
			fx_send(side, 0, 5, REUSED);
		}
		fx_received(peer, 0, 5, REUSED);
		fx_expect_tx(side, side->buf);
	}
}

static void finish(void)
{
	REAP_UNTIL(!play.outstanding[0]);
	if (play.harmed)
		withdraw_receives();
	REAP_UNTIL(!play.outstanding[1]);
	REAP_UNTIL(!sim_writes_in_flight());
	for (size_t i = 0; i < TRANSFERS; i++)
		if (transfers[i].landed)
			CHECK_PAYLOAD(destination(&transfers[i]),
				      transfers[i].len, REUSED);
		else if (transfers[i].adds && !play.harmed)
			check_sum(&transfers[i]);
	if (!play.harmed && play.resumes)
		check_no_more_messages();
}

static void play_one(enum fi_ep_type type, uint64_t seed)
{
	/* The last has no DGRAM endpoints, and it and rxe take no dmabuf. */
	static const char *const profiles[] = { "roce",	 "ib",	    "apm",
						"ports", "small",   "mlx5",
						"rxe",	 "bnxt_re", "no-srq",
						"iwarp" };
	struct fx_config config = { .type = type,
				    .buf_size = TRANSFERS * SLOT };

	memset(&play, 0, sizeof(play));
	play.type = type;
	play.state = seed << 2 | type;
	do
		play.profile = profiles[pick(FX_COUNT(profiles) -
					     (type == FI_EP_DGRAM))];
	while (getenv("BRAID_GPU") && strstr("rxe iwarp", play.profile));
	config.lanes = type == FI_EP_DGRAM ? 0 : 1 + pick(4);
	config.progress = pick(4) ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
	config.no_desc = type == FI_EP_RDM && pick(2);
	config.own_keys =
		config.no_desc && (pick(2) || getenv("FI_BRAID_PIN_UNWATCHED"));
	play.resumes =
		type != FI_EP_DGRAM && strcmp(play.profile, "iwarp") != 0;
	play.settles =
		!strcmp(play.profile, "mlx5") || !strcmp(play.profile, "rxe");
	config.caps = play.resumes ? FI_ATOMIC : 0;

	/* The log of a case that fails then holds just this schedule. */
	CHECK_OK(ftruncate(STDERR_FILENO, 0));
	rewind(stderr);
	fprintf(stderr, "BRAID_SEED=%llu: %s, %zu lanes, progress %d\n",
		(unsigned long long)seed, play.profile, config.lanes,
		config.progress);
	alarm(60);
	bed_open(play.profile, config);
	if (type == FI_EP_RDM && pick(8)) {
		fx_checked_exchange(a, 1);
		a->buf[0] = b->buf[0] = 0;
	} else if (type == FI_EP_RDM) {
		play.resumes = false;
	}
	sim_set_retry(RETRY_MS);
	sim_jitter(seed, pick(2) ? 0 : 300);
	plan();
	post_all();
	finish();
	bed_close();
}

static void play_share(enum fi_ep_type type, unsigned long percent)
{
	unsigned long rounds = fx_env_number("BRAID_ROUNDS", 300);
	unsigned long seed = fx_env_number("BRAID_SEED", 1);

	bed_set("FI_BRAID_STRIPE_MIN", STRIPE_MIN);
	bed_set("FI_BRAID_TIMEOUT", TIMEOUT_MS);
	bed_set("MLX5_SCATTER_TO_CQE", 0);
	bed_set("FI_BRAID_LANE_TIMEOUT", LANE_TIMEOUT_MS);
	for (unsigned long i = 0; i * 100 < rounds * percent; i++)
		play_one(type, seed + i);
}

static void msg(void)
{
	play_share(FI_EP_MSG, 45);
}

static void rdm(void)
{
	bed_set("FI_BRAID_PIN_SIZE", 0);
	play_share(FI_EP_RDM, 35);
}

static void rdm_listed(void)
{
	bed_set("FI_BRAID_PIN_SIZE", 64 * FX_MIB);
	bed_set("FI_BRAID_PIN_UNWATCHED", 1);
	play_share(FI_EP_RDM, 10);
}

static void dgram(void)
{
	play_share(FI_EP_DGRAM, 10);
}

static const struct fx_case cases[] = {
	FX_CASE(msg),
	FX_CASE(rdm),
	FX_CASE(rdm_listed),
	FX_CASE(dgram),
};

FX_MAIN(cases)
