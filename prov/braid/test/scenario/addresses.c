/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An RDM server that is given only a port, on a host with four RDMA ports. */
#include "bed.h"

#define PORT 7603
#define SIM1_PORT2_ADDR "192.0.2.12"

/* Side a is the server, on sim0. */
static void prepare(void)
{
	bed_prepare("ports",
		    (struct fx_config){ .type = FI_EP_RDM,
					.caps = FI_SOURCE | FI_DIRECTED_RECV });
}

static void serve(struct fx_side *side, const char *node, const char *domain,
		  uint32_t format)
{
	struct fi_info *hints = fx_hints(&side->config), *list, *info;

	hints->addr_format = format;
	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	CHECK_OK(fi_getinfo(FX_API, node, "7603", FI_SOURCE, hints, &list));
	for (info = list; strcmp(info->domain_attr->name,
				 side->info->domain_attr->name) != 0;)
		info = info->next;
	side->ep = fx_endpoint(side, info);
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

static void open_both(const char *node, const char *domain, uint32_t format)
{
	prepare();
	serve(a, node, domain, format);
	b->ep = fx_endpoint(b, b->info);
	a->peer_addr = fx_insert(a, b->ep);
}

static void aim(struct fx_side *side, const char *host)
{
	union fx_sockaddr to = fx_sockaddr(host, PORT);

	side->peer_addr = fx_insert_name(side, &to);
}

static void expect_refusal(const char *host, int err, const char *text)
{
	struct fi_cq_err_entry entry;

	aim(b, host);
	fx_send(b, 0, 8, 1);
	entry = fx_expect(b, b->tx_cq, b->buf, err);
	CHECK_TEXT(fx_error_text(b->tx_cq, &entry), text);
}

/* The answer is from the address that the client has called. */
static void expect_answer(void)
{
	fx_recv(b, 0, 8);
	fx_send(a, 0, 8, 1);
	CHECK_EQ(fx_expect_from(b), b->peer_addr);
	fx_expect_tx(a, a->buf);
}

static void second_address_is_heard(void)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_ADDR_STR };

	for (size_t i = 0; i < FX_COUNT(formats); i++) {
		open_both(NULL, NULL, formats[i]);
		CHECK(fx_same_host(fx_name_of(a->ep).bytes, SIM0_ADDR));
		aim(b, SIM0_PORT2_ADDR);
		fx_checked_exchange(b, FX_LARGE);
		bed_traffic(FX_LARGE);
		expect_answer();
		bed_close();
	}
}

static void server_calls_back_from_that_address(void)
{
	open_both(NULL, NULL, FI_FORMAT_UNSPEC);
	aim(b, SIM0_PORT2_ADDR);
	fx_checked_exchange(b, 8);
	CHECK_OK(fi_av_remove(b->av, &b->peer_addr, 1, 0));
	fx_await_peers(a, 0);
	aim(b, SIM0_PORT2_ADDR);
	expect_answer();
	bed_close();
}

static void one_client_calls_two_addresses(void)
{
	fi_addr_t addrs[2];

	open_both(NULL, NULL, FI_FORMAT_UNSPEC);
	for (size_t i = 0; i < 2; i++) {
		aim(b, i ? SIM0_ADDR : SIM0_PORT2_ADDR);
		addrs[i] = b->peer_addr;
		fx_tsend(b, i * FX_LARGE, FX_LARGE, i, i);
		fx_await_arrival(a, i);
	}
	for (size_t i = 0; i < 2; i++) {
		fx_trecv(a, 0, FX_LARGE, i);
		fx_find_rx(a, 0, FX_LARGE, i);
		fx_find_tx(b, i * FX_LARGE);
	}
	b->peer_addr = addrs[0];
	expect_answer();
	bed_close();
}

static void server_reaches_itself(void)
{
	open_both(NULL, NULL, FI_FORMAT_UNSPEC);
	aim(a, SIM0_PORT2_ADDR);
	fx_post_trecv(a, (struct fx_tagged){ .at = FX_LARGE, .len = FX_LARGE });
	fx_tsend(a, 0, FX_LARGE, 0, 1);
	fx_find_rx(a, FX_LARGE, FX_LARGE, 1);
	fx_find_tx(a, 0);
	bed_close();
}

static void other_device_is_named(void)
{
	open_both(NULL, NULL, FI_FORMAT_UNSPEC);
	expect_refusal(SIM1_PORT2_ADDR, FI_EDOMAIN,
		       "is on device sim1, but the domain is device sim0");
	bed_close();
}

static void choices_narrow_what_is_heard(void)
{
	open_both(NULL, "sim0", FI_FORMAT_UNSPEC);
	expect_refusal(SIM1_PORT2_ADDR, FI_ECONNREFUSED, "no braid endpoint");
	aim(b, SIM0_PORT2_ADDR);
	fx_checked_exchange(b, 8);
	bed_close();

	open_both(SIM0_ADDR, NULL, FI_FORMAT_UNSPEC);
	expect_refusal(SIM0_PORT2_ADDR, FI_ECONNREFUSED, "no braid endpoint");
	bed_close();
}

static void each_device_has_a_server(void)
{
	prepare();
	serve(a, NULL, NULL, FI_FORMAT_UNSPEC);
	serve(b, NULL, NULL, FI_FORMAT_UNSPEC);
	aim(a, SIM1_PORT2_ADDR);
	aim(b, SIM0_ADDR);
	fx_checked_exchange(a, FX_LARGE);
	bed_close();
}

/* Four listeners are left: both ports' addresses of both families. */
static void other_device_is_removed(void)
{
	open_both(NULL, NULL, FI_FORMAT_UNSPEC);
	fx_close(b);
	fx_wait_alone(a);
	sim_remove_device(1);
	BED_AWAIT(sim_live(SIM_CM_ID) == 4);
	fx_recv(a, 0, 8);
	fx_expect_quiet(a);
	fx_close(a);
	bed_check_leaks();
}

static void foreign_zone_is_refused(void)
{
	fi_addr_t addr;
	int status;

	prepare();
	CHECK_EQ(fi_av_insertsvc(a->av, "fe80::9%9011", "7", &addr, FI_SYNC_ERR,
				 &status),
		 0);
	CHECK_EQ(status, FI_EDOMAIN);
	CHECK_EQ(fi_av_insertsvc(a->av, "fe80::9%9001", "7", &addr, 0, NULL),
		 1);
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(second_address_is_heard),
	FX_CASE(server_calls_back_from_that_address),
	FX_CASE(one_client_calls_two_addresses),
	FX_CASE(server_reaches_itself),
	FX_CASE(other_device_is_named),
	FX_CASE(choices_narrow_what_is_heard),
	FX_CASE(each_device_has_a_server),
	FX_CASE(other_device_is_removed),
	FX_CASE(foreign_zone_is_refused),
};

FX_MAIN(cases)
