/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Seeded schedules of transfers and faults.  Nothing may hang or leak, every
 * operation completes once, and only right bytes make a success.  BRAID_ROUNDS
 * schedules are played in all, from the seed BRAID_SEED on.
 */
#include <unistd.h>

#include "bed.h"

#define TRANSFERS 16
#define STRIPE_MIN (8 * FX_KIB)
#define SLOT (48 * FX_KIB)
#define TIMEOUT_MS 400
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
	size_t at, len;
	uint64_t seed;
	enum stage tx, rx;
	bool landed; /* its destination has been checked and used again */
} transfers[TRANSFERS];

static struct {
	uint64_t state;
	enum fi_ep_type type;
	const char *profile;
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
		fx_fill(source(t), t->len, t->seed);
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
	if (!play.harmed)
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
	if (!receive && (t->op == FX_SEND || (t->op == FX_WRITE && entry->err)))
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

static void reap(void)
{
	struct fi_cq_err_entry entry;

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

static void hurt_qp(unsigned int device)
{
	struct sim_qp_info qps[BED_QPS];
	size_t count = bed_qps(device, qps);
	unsigned int which = pick(BED_QPS), how = pick(6), ms = 1 + pick(4);
	uint32_t qp_num;

	if (!count)
		return;
	qp_num = qps[which % count].qp_num;
	fprintf(stderr, "fault %u on QP %u\n", how, qp_num);
	if (how == 0) {
		sim_delay_qp(qp_num, ms);
	} else if (how < 3) {
		sim_place_late(qp_num, 4 * ms);
	} else {
		/* Only on MSG is it known which lane a QP is. */
		play.harmed |=
			play.type != FI_EP_MSG || which % count == 0 ||
			fx_lane((device ? b : a)->ep, 0).qp_num == qp_num;
		sim_break_qp(qp_num, SIM_LOSE_REQUESTS + how - 3);
	}
}

static void inject_fault(void)
{
	unsigned int device = pick(2), kind = pick(16);

	if (kind > 4) {
		hurt_qp(device);
		return;
	}
	fprintf(stderr, "fault %u on device %u\n", kind, device);
	play.harmed |= kind != 0 || play.type == FI_EP_DGRAM;
	if (kind == 0)
		sim_move_gids(device);
	else if (kind == 1)
		sim_lose_cm(pick(4), 1);
	else if (kind == 2)
		sim_remove_device(device);
	else
		sim_set_port(device, 1, false);
	if (kind == 4) {
		usleep(pick(2 * RETRY_MS * 1000));
		sim_set_port(device, 1, true);
	}
}

static void post_all(void)
{
	bool late = !pick(3) && play.type != FI_EP_DGRAM &&
		    a->info->domain_attr->resource_mgmt == FI_RM_ENABLED;

	for (size_t i = 0; i < TRANSFERS; i++) {
		struct transfer *t = &transfers[i];

		if (!pick(TRANSFERS / 2))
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
}

static void play_one(enum fi_ep_type type, uint64_t seed)
{
	/* The last has MSG endpoints only. */
	static const char *const profiles[] = { "roce",	 "ib",	  "apm",
						"ports", "small", "iwarp" };
	struct fx_config config = { .type = type,
				    .buf_size = TRANSFERS * SLOT };

	memset(&play, 0, sizeof(play));
	play.type = type;
	play.state = seed << 2 | type;
	play.profile = profiles[pick(FX_COUNT(profiles) - (type != FI_EP_MSG))];
	config.lanes = type == FI_EP_DGRAM ? 0 : 1 + pick(4);
	config.progress = pick(4) ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO;
	config.no_desc = type == FI_EP_RDM && pick(2);
	config.own_keys = config.no_desc && pick(2);

	/* The log of a case that fails then holds just this schedule. */
	CHECK_OK(ftruncate(STDERR_FILENO, 0));
	rewind(stderr);
	fprintf(stderr, "BRAID_SEED=%llu: %s, %zu lanes, progress %d\n",
		(unsigned long long)seed, play.profile, config.lanes,
		config.progress);
	alarm(60);
	bed_open(play.profile, config);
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
	for (unsigned long i = 0; i * 100 < rounds * percent; i++)
		play_one(type, seed + i);
}

static void msg(void)
{
	play_share(FI_EP_MSG, 40);
}

static void rdm(void)
{
	play_share(FI_EP_RDM, 40);
}

static void dgram(void)
{
	play_share(FI_EP_DGRAM, 20);
}

static const struct fx_case cases[] = {
	FX_CASE(msg),
	FX_CASE(rdm),
	FX_CASE(dgram),
};

FX_MAIN(cases)
