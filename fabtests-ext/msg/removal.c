/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A device that is deleted while it is in use, or after it has been. */
#include <unistd.h>

#include "../common/rdm.h"

#define DOOMED_ADDR "203.0.113.1"
#define DOOMED "doomed"
#define WINDOW 4

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void add_device(void)
{
	fx_sh("ip link add doomed0 mtu 4200 up type dummy");
	fx_undo("ip link delete doomed0");
	fx_sh("ip address add " DOOMED_ADDR "/24 dev doomed0; "
	      "rdma link add " DOOMED " type %s netdev doomed0",
	      fx_on_iwarp() ? "siw" : "rxe");
	fx_await_domain(DOOMED_ADDR, DOOMED);
}

/* Soft-RoCE and siw unlist the device at once, and then wait for its users. */
static void start_deleting(void)
{
	fx_undo("timeout 20 sh -c 'while [ -e /sys/class/infiniband/" DOOMED
		" ]; do sleep 0.1; done'");
	fx_sh("rdma link delete " DOOMED " >&2 &");
}

static void await_unlisted(void)
{
	double since = 0;

	while (fx_sh("rdma dev show | grep -w " DOOMED " | wc -l"))
		fx_idle(&since, "the deletion to begin");
}

/* This makes no call of libfabric's. */
static void await_deleted(void)
{
	double since = 0;

	while (!access("/sys/class/infiniband/" DOOMED, F_OK))
		fx_idle(&since, "the deletion to finish");
}

/* Whether the operation is outstanding: a dead endpoint may refuse it. */
static bool post(struct fx_side *side, enum fx_op op, size_t at, size_t len)
{
	const struct fx_request request = { .op = op, .at = at, .len = len };
	double since = 0;
	ssize_t ret;

	while ((ret = fx_try(side, &request)) == -FI_EAGAIN) {
		fx_progress(side);
		fx_idle(&since, "room for an operation");
	}
	return !ret;
}

/* Every operation completes once, and with success only if it is right. */
static bool window_succeeds(size_t len, uint64_t seed)
{
	bool receiving[WINDOW], sending[WINDOW], good = true;

	for (size_t i = 0; i < WINDOW; i++) {
		fx_fill(a->buf + i * len, len, seed);
		receiving[i] = post(b, FX_RECV, i * len, len);
		sending[i] = post(a, FX_SEND, i * len, len);
	}
	for (size_t i = 0; i < WINDOW; i++) {
		if (!sending[i] || fx_find(a, a->tx_cq, a->buf + i * len).err)
			good = false;
		if (!receiving[i] || fx_find(b, b->rx_cq, b->buf + i * len).err)
			good = false;
		else
			CHECK_PAYLOAD(b->buf + i * len, len, seed);
	}
	return good;
}

static void delete_under_load(struct fx_config config, size_t len)
{
	uint64_t seed = 0;
	double since = 0;

	fx_need_braid();
	add_device();
	config.addr = DOOMED_ADDR;
	config.buf_size = WINDOW * len;
	fx_pair_open(&pair, &config);
	CHECK(window_succeeds(len, seed++));

	start_deleting();
	while (window_succeeds(len, seed++))
		fx_idle(&since, "an operation to fail");
	CHECK(!window_succeeds(len, seed));
	await_unlisted();
	fx_rdm_close(&pair);
	await_deleted();

	config.addr = NULL;
	fx_pair_open(&pair, &config);
	fx_checked_exchange(a, len);
	fx_rdm_close(&pair);
}

static void msg(void)
{
	delete_under_load((struct fx_config){ .lanes = 4 }, FX_LARGE);
}

static void dgram(void)
{
	delete_under_load((struct fx_config){ .type = FI_EP_DGRAM }, 1000);
}

static void rdm(void)
{
	delete_under_load(fx_rdm((struct fx_config){ .no_desc = true }),
			  FX_LARGE);
}

static void use_device(void)
{
	fx_need_braid();
	add_device();
	fx_pair_open(&pair, &(struct fx_config){ .addr = DOOMED_ADDR });
	fx_checked_exchange(a, 8);
}

/* No id is left to hear of the removal, and a fabric stays open. */
static void closing_an_idle_domain_lets_go(void)
{
	struct fid_fabric *fabric;

	use_device();
	CHECK_OK(fi_fabric(a->info->fabric_attr, &fabric, NULL));
	fx_close_ep(a);
	fx_close_ep(b);
	CHECK_OK(fi_close(&b->pep->fid));
	b->pep = NULL;
	start_deleting();
	await_unlisted();
	fx_pair_close(&pair);
	await_deleted();
	CHECK_OK(fi_close(&fabric->fid));
}

static void closing_the_fabric_lets_go(void)
{
	struct fid_fabric *fabric;

	use_device();
	CHECK_OK(fi_fabric(a->info->fabric_attr, &fabric, NULL));
	fx_pair_close(&pair);
	start_deleting();
	await_unlisted();
	CHECK_OK(fi_close(&fabric->fid));
	await_deleted();
}

static void a_later_getinfo_lets_go(void)
{
	use_device();
	fx_pair_close(&pair);
	start_deleting();
	await_unlisted();
	fi_freeinfo(fx_getinfo(&(struct fx_config){ 0 }, NULL, NULL, 0));
	await_deleted();
}

/* The endpoints are on another device, which must not bring this one in. */
static void a_device_without_endpoints_is_not_held(void)
{
	fx_need_braid();
	if (fx_on_iwarp())
		fx_skip("on iWARP, fi_getinfo needs librdmacm");
	add_device();
	fx_open(a, &(struct fx_config){ .addr = DOOMED_ADDR });
	fx_close(a);
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_pair_close(&pair);
	start_deleting();
	await_deleted();
}

static const struct fx_case cases[] = {
	FX_CASE(msg),
	FX_CASE(dgram),
	FX_CASE(rdm),
	FX_CASE(closing_an_idle_domain_lets_go),
	FX_CASE(closing_the_fabric_lets_go),
	FX_CASE(a_later_getinfo_lets_go),
	FX_CASE(a_device_without_endpoints_is_not_held),
};

FX_MAIN(cases)
