/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The device rule on a host with two devices: a connection lives on its
 * domain's device, and a listener may span devices but a request never does.
 */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define LATE_ADDR "203.0.113.1"

static struct fx_pair first, second;

static void prepare_on(struct fx_pair *pair, const char *addr)
{
	const struct fx_config config = { .addr = addr, .lanes = 4 };

	fx_pair_prepare(pair, &config, &config);
}

static void prepare(void)
{
	fx_need_braid();
	prepare_on(&second, fx_env("BRAID_ADDR2"));
	prepare_on(&first, fx_env("BRAID_ADDR"));
}

static void finish(void)
{
	fx_pair_close(&first);
	fx_pair_close(&second);
	CHECK_EQ(fx_count_qps(), 0);
}

static const char *device_of(const struct fx_pair *pair)
{
	return pair->a.info->domain_attr->name;
}

/* The request reaches first.b's listener, whichever device it came in on. */
static struct fi_info *request_from(struct fx_pair *pair, uint16_t port)
{
	struct fi_info *request;

	fx_dial(&pair->a, pair->b.config.addr, port);
	request = fx_expect_event(&first.b, FI_CONNREQ).info;
	CHECK_TEXT(request->domain_attr->name, device_of(pair));
	return request;
}

static void accept_on(struct fx_pair *pair, struct fi_info *request)
{
	fx_accept(&pair->b, request);
	fx_checked_exchange(&pair->a, FX_LARGE);
	CHECK_TEXT(fx_ep_info(pair->b.ep).device, device_of(pair));
}

static void wrong_domain_leaves_request_usable(void)
{
	struct fi_info *request;
	struct fid_ep *ep;
	const char *log;
	uint16_t port;

	prepare();
	port = fx_listen(&first.b, NULL);
	request = request_from(&second, port);
	CHECK_EQ(fi_endpoint(first.b.domain, request, &ep, NULL), -FI_EDOMAIN);
	log = fx_log_take();
	CHECK_TEXT(log, device_of(&first));
	CHECK_TEXT(log, device_of(&second));
	accept_on(&second, request);
	accept_on(&first, request_from(&first, port));
	finish();
}

static void destination_on_another_device(void)
{
	const char *to = fx_env("BRAID_ADDR2");
	struct fx_event event;

	prepare();
	fx_dial(&first.a, to, fx_listen(&second.b, NULL));
	event = fx_expect_eq_error(&first.a, FI_EDOMAIN);
	CHECK(event.fid == &first.a.ep->fid);
	CHECK_TEXT(event.text, to);
	CHECK_TEXT(event.text, device_of(&first));
	CHECK_TEXT(event.text, device_of(&second));
	CHECK_TEXT(fx_log_take(), device_of(&second));
	fx_expect_quiet(&first.a);
	fx_expect_quiet(&second.b);
	finish();
}

static void source_on_another_device(void)
{
	struct fid_ep *ep;

	prepare();
	CHECK_REFUSED(fi_endpoint(first.a.domain, second.a.info, &ep, NULL),
		      -FI_EDOMAIN);
	finish();
}

static void bound_listener_hears_one_device(void)
{
	uint16_t port;

	prepare();
	port = fx_listen(&first.b, first.b.config.addr);
	fx_dial(&second.a, second.b.config.addr, port);
	fx_expect_eq_error(&second.a, FI_ECONNREFUSED);
	fx_expect_quiet(&first.b);
	accept_on(&first, request_from(&first, port));
	finish();
}

static void any_fabric_opens_any_domain(void)
{
	struct fid_domain *domain;

	prepare();
	CHECK_OK(fi_domain(first.a.fabric, second.a.info, &domain, NULL));
	CHECK_OK(fi_close(&domain->fid));
	finish();
}

static void listener_hears_a_later_device(void)
{
	uint16_t port;

	fx_need_braid();
	prepare_on(&first, fx_env("BRAID_ADDR"));
	port = fx_listen(&first.b, NULL);

	fx_sh("ip link add late0 up type dummy");
	fx_undo("rdma link delete late_rxe; ip link delete late0");
	fx_sh("ip address add " LATE_ADDR "/24 dev late0; "
	      "rdma link add late_rxe type rxe netdev late0");
	fx_await_domain(LATE_ADDR, "late_rxe");

	prepare_on(&second, LATE_ADDR);
	accept_on(&second, request_from(&second, port));
	accept_on(&first, request_from(&first, port));
	finish();
}

static const struct fx_case cases[] = {
	FX_CASE(wrong_domain_leaves_request_usable),
	FX_CASE(destination_on_another_device),
	FX_CASE(source_on_another_device),
	FX_CASE(bound_listener_hears_one_device),
	FX_CASE(any_fabric_opens_any_domain),
	FX_CASE(listener_hears_a_later_device),
};

FX_MAIN(cases)
