/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An address moves to another device when a bond changes its active member:
 * before a connection, or between two of its lanes.
 */
#include <dlfcn.h>
#include <stdatomic.h>

#include "../common/inspect.h"
#include "../common/transfer.h"

#define ACTIVATE "ip link set bond0 type bond active_slave "

/* The kernel moves the GID a moment after the command returns. */
#define AWAIT_GID(gain, lose)                                                   \
	"; gids() { cat /sys/class/infiniband/$1/ports/1/gids/? 2>/dev/null | " \
	"grep -q '^0000.*:ffff:'; }; "                                          \
	"until gids " gain " && ! gids " lose "; do sleep 0.05; done"

static struct fx_pair pair;
static atomic_int resolutions_until_flip;

static void flip(void)
{
	fx_undo(ACTIVATE "d0" AWAIT_GID("rxe0", "rxe1"));
	fx_sh(ACTIVATE "d1" AWAIT_GID("rxe1", "rxe0"));
}

struct rdma_cm_id;
typedef int resolve_fn(struct rdma_cm_id *id, struct sockaddr *from,
		       struct sockaddr *to, int milliseconds);

/* Takes the place of librdmacm's, which each lane calls once. */
resolve_fn rdma_resolve_addr;

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from,
		      struct sockaddr *to, int milliseconds)
{
	void *library = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD);
	resolve_fn *real;

	CHECK(library);
	real = (resolve_fn *)dlsym(library, "rdma_resolve_addr");
	dlclose(library);
	CHECK(real);
	if (--resolutions_until_flip == 0)
		flip();
	return real(id, from, to, milliseconds);
}

static uint16_t prepare(const char *device)
{
	const struct fx_config config = { .lanes = 2 };

	fx_need_braid();
	fx_pair_prepare(&pair, &config, &config);
	CHECK_TEXT(pair.a.info->domain_attr->name, device);
	return fx_listen(&pair.b, NULL);
}

static void expect_refusal(void)
{
	struct fx_event event = fx_expect_eq_error(&pair.a, FI_EDOMAIN);

	CHECK_TEXT(event.text, pair.b.config.addr);
	CHECK_TEXT(event.text, "rxe0");
	CHECK_TEXT(event.text, "rxe1");
	fx_expect_quiet(&pair.a);
}

static void recover_on_new_domain(void)
{
	fx_close_ep(&pair.a);
	fx_close_ep(&pair.b);
	CHECK_EQ(fx_count_qps(), 0);
	fx_pair_close(&pair);

	fx_connect(&pair.a, prepare("rxe1"));
	CHECK_EQ(fx_count_qps(), 4);
	fx_checked_exchange(&pair.a, FX_LARGE);
	fx_pair_close(&pair);
}

static void flip_before_connecting(void)
{
	union fx_sockaddr to =
		fx_sockaddr(fx_env("BRAID_ADDR"), prepare("rxe0"));

	fx_aim(&pair.a, &to);
	flip();
	CHECK_OK(fi_connect(pair.a.ep, &to, NULL, 0));
	expect_refusal();
	fx_expect_quiet(&pair.b);
	recover_on_new_domain();
}

static void flip_between_lanes(void)
{
	fx_dial(&pair.a, fx_env("BRAID_ADDR"), prepare("rxe0"));
	fx_adopt(&pair.b, fx_expect_event(&pair.b, FI_CONNREQ).info);
	resolutions_until_flip = 1;
	CHECK_OK(fi_accept(pair.b.ep, NULL, 0));
	expect_refusal();
	CHECK(resolutions_until_flip <= 0);
	CHECK(!pair.b.has_event || pair.b.event.type != FI_CONNECTED);
	recover_on_new_domain();
}

static const struct fx_case cases[] = {
	FX_CASE(flip_before_connecting),
	FX_CASE(flip_between_lanes),
};

FX_MAIN(cases)
