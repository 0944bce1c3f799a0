/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connection management of MSG endpoints: listeners, events and CM data. */
#include "../common/inspect.h"
#include "../common/transfer.h"

#define RXM_CM_DATA_SIZE 24

static const struct fx_config plain = { .lanes = 4 };

static uint16_t prepare(struct fx_pair *p)
{
	fx_pair_prepare(p, &plain, &plain);
	return fx_listen(&p->b, p->b.config.addr);
}

static struct fi_info *request(struct fx_pair *p)
{
	fx_dial(&p->a, fx_env("BRAID_ADDR"), prepare(p));
	return fx_expect_event(&p->b, FI_CONNREQ).info;
}

static void finish(struct fx_pair *p)
{
	fx_checked_exchange(&p->a, 100);
	fx_checked_exchange(&p->a, FX_LARGE);
	fx_pair_close(p);
}

static void check_cm_data(const struct fx_event *event, size_t len,
			  uint64_t seed)
{
	/* Other providers pass on rdma_cm's padding. */
	CHECK(fx_is_braid() ? event->len == len : event->len >= len);
	CHECK_PAYLOAD(event->data, len, seed);
}

static size_t cm_data_size(struct fid *fid)
{
	size_t size = 0, len = sizeof(size);

	CHECK_OK(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size,
			   &len));
	CHECK(size >= RXM_CM_DATA_SIZE && size <= 256);
	return size;
}

static void each_event_comes_once(void)
{
	struct fx_pair p;

	fx_pair_open(&p, &plain);
	fx_expect_quiet(&p.a);
	fx_expect_quiet(&p.b);
	fx_checked_exchange(&p.a, 100);
	CHECK_OK(fi_shutdown(p.a.ep, 0));
	CHECK(fx_expect_event(&p.b, FI_SHUTDOWN).fid == &p.b.ep->fid);
	CHECK(fx_expect_event(&p.a, FI_SHUTDOWN).fid == &p.a.ep->fid);
	fx_expect_quiet(&p.a);
	fx_expect_quiet(&p.b);
	fx_pair_close(&p);
}

static void both_sides_shut_down(void)
{
	struct fx_pair p;

	fx_pair_open(&p, &plain);
	CHECK_OK(fi_shutdown(p.b.ep, 0));
	CHECK_OK(fi_shutdown(p.a.ep, 0));
	fx_expect_event(&p.a, FI_SHUTDOWN);
	fx_expect_event(&p.b, FI_SHUTDOWN);
	fx_expect_quiet(&p.a);
	fx_expect_quiet(&p.b);
	fx_pair_close(&p);
}

static void request_describes_the_peer(void)
{
	struct fx_event event;
	struct fx_pair p;

	fx_dial(&p.a, fx_env("BRAID_ADDR"), prepare(&p));
	event = fx_expect_event(&p.b, FI_CONNREQ);
	CHECK(event.fid == &p.b.pep->fid);
	CHECK_EQ(event.info->handle->fclass, FI_CLASS_CONNREQ);
	CHECK_EQ(event.info->ep_attr->type, FI_EP_MSG);
	CHECK(fx_same_host(event.info->src_addr, p.b.config.addr));
	CHECK(fx_same_host(event.info->dest_addr, p.a.config.addr));
	CHECK_TEXT(event.info->domain_attr->name, p.b.info->domain_attr->name);
	CHECK_TEXT(event.info->fabric_attr->prov_name,
		   p.b.info->fabric_attr->prov_name);
	CHECK_EQ(event.info->fabric_attr->api_version, FX_API);
	fx_accept(&p.b, event.info);
	finish(&p);
}

static void wildcard_listener(void)
{
	struct fx_pair p;

	fx_pair_prepare(&p, &plain, &plain);
	fx_connect(&p.a, fx_listen(&p.b, NULL));
	finish(&p);
}

static void ipv6(void)
{
	struct fx_pair p;

	fx_pair_open(&p, &(struct fx_config){ .addr = fx_env("BRAID_ADDR6") });
	finish(&p);
}

static void destination_only_at_connect(void)
{
	union fx_sockaddr to;
	struct fx_pair p;

	fx_need_braid();
	to = fx_sockaddr(fx_env("BRAID_ADDR"), prepare(&p));
	p.a.ep = fx_endpoint(&p.a, p.a.info);
	CHECK_OK(fi_connect(p.a.ep, &to, NULL, 0));
	fx_accept(&p.b, fx_expect_event(&p.b, FI_CONNREQ).info);
	finish(&p);
}

static void port_in_use(void)
{
	struct fid_pep *second;
	struct fi_info *info;
	struct fx_pair p;
	char service[8];
	int ret;

	snprintf(service, sizeof(service), "%u", prepare(&p));
	fx_need_braid();
	info = fx_getinfo(&plain, p.b.config.addr, service, FI_SOURCE);
	ret = fi_passive_ep(p.a.fabric, info, &second, NULL);
	if (!ret) {
		CHECK_OK(fi_pep_bind(second, &p.a.eq->fid, 0));
		ret = fi_listen(second);
		CHECK_OK(fi_close(&second->fid));
	}
	CHECK_EQ(ret, -FI_EADDRINUSE);
	fi_freeinfo(info);
	fx_pair_close(&p);
}

static void connect_with_data(struct fx_pair *p, uint16_t port, size_t len)
{
	union fx_sockaddr to = fx_sockaddr(p->b.config.addr, port);

	fx_aim(&p->a, &to);
	fx_fill(p->a.buf, len, 1);
	CHECK_OK(fi_connect(p->a.ep, &to, p->a.buf, len));
	memset(p->a.buf, 0, len);
}

static void carry_cm_data(bool largest)
{
	struct fx_event event;
	struct fx_pair p;
	uint16_t port = prepare(&p);
	size_t len = largest ? cm_data_size(&p.b.pep->fid) : 5;

	connect_with_data(&p, port, len);
	CHECK(cm_data_size(&p.a.ep->fid) >= len);
	event = fx_expect_event(&p.b, FI_CONNREQ);
	check_cm_data(&event, len, 1);

	fx_adopt(&p.b, event.info);
	fx_fill(p.b.buf, len, 2);
	CHECK_OK(fi_accept(p.b.ep, p.b.buf, len));
	memset(p.b.buf, 0, len);
	event = fx_expect_event(&p.a, FI_CONNECTED);
	check_cm_data(&event, len, 2);
	fx_expect_event(&p.b, FI_CONNECTED);
	finish(&p);
}

static void short_cm_data(void)
{
	carry_cm_data(false);
}

static void largest_cm_data(void)
{
	carry_cm_data(true);
}

static void reject_with_data(void)
{
	struct fx_event event;
	struct fx_pair p;
	uint16_t port = prepare(&p);
	size_t len = cm_data_size(&p.b.pep->fid);

	connect_with_data(&p, port, len);
	event = fx_expect_event(&p.b, FI_CONNREQ);
	fx_fill(p.b.buf, len, 3);
	CHECK_OK(fi_reject(p.b.pep, event.info->handle, p.b.buf, len));
	fi_freeinfo(event.info);
	event = fx_expect_eq_error(&p.a, FI_ECONNREFUSED);
	CHECK(event.fid == &p.a.ep->fid);
	check_cm_data(&event, len, 3);
	fx_expect_quiet(&p.a);

	fx_close_ep(&p.a);
	fx_connect(&p.a, port);
	finish(&p);
}

static void nobody_listens(void)
{
	struct fx_pair p;
	uint16_t port = prepare(&p);

	CHECK_OK(fi_close(&p.b.pep->fid));
	p.b.pep = NULL;
	fx_dial(&p.a, p.b.config.addr, port);
	fx_expect_eq_error(&p.a, FI_ECONNREFUSED);
	fx_expect_quiet(&p.a);
	fx_pair_close(&p);
}

static void receives_before_connection(void)
{
	union fx_sockaddr to;
	struct fx_pair p;

	to = fx_sockaddr(fx_env("BRAID_ADDR"), prepare(&p));
	fx_aim(&p.a, &to);
	fx_recv(&p.a, 0, 64);
	CHECK_OK(fi_connect(p.a.ep, &to, NULL, 0));
	fx_adopt(&p.b, fx_expect_event(&p.b, FI_CONNREQ).info);
	fx_recv(&p.b, 0, 64);
	fx_recv(&p.b, 64, FX_LARGE);
	CHECK_OK(fi_accept(p.b.ep, NULL, 0));

	fx_expect_event(&p.a, FI_CONNECTED);
	fx_send(&p.a, 64, 64, 1);
	fx_send(&p.a, 128, FX_LARGE, 2);
	fx_expect_event(&p.b, FI_CONNECTED);
	fx_received(&p.b, 0, 64, 1);
	fx_received(&p.b, 64, FX_LARGE, 2);
	fx_send(&p.b, 0, 64, 3);
	fx_received(&p.a, 0, 64, 3);
	fx_pair_close(&p);
}

static void listener_closed_before_accept(void)
{
	struct fx_pair p;

	fx_need_braid();
	fx_adopt(&p.b, request(&p));
	CHECK_OK(fi_close(&p.b.pep->fid));
	p.b.pep = NULL;
	CHECK_OK(fi_accept(p.b.ep, NULL, 0));
	fx_expect_event(&p.a, FI_CONNECTED);
	fx_expect_event(&p.b, FI_CONNECTED);
	CHECK_EQ(fx_ep_info(p.a.ep).lanes, plain.lanes);
	finish(&p);
}

static void closed_instead_of_accepted(void)
{
	struct fx_pair p;

	fx_adopt(&p.b, request(&p));
	fx_close_ep(&p.b);
	fx_expect_eq_error(&p.a, FI_ECONNREFUSED);
	fx_pair_close(&p);
}

static void caller_gone_before_accept(void)
{
	struct fx_event event;
	struct fx_pair p;

	fx_need_braid();
	fx_adopt(&p.b, request(&p));
	fx_close_ep(&p.a);
	if (!fi_accept(p.b.ep, NULL, 0)) {
		event = fx_next_event(&p.b);
		CHECK(event.err);
		CHECK(event.fid == &p.b.ep->fid);
		fx_expect_quiet(&p.b);
	}
	fx_pair_close(&p);
}

static void names_agree(void)
{
	union fx_sockaddr name, seen;
	size_t len = sizeof(name);
	struct fx_pair p;
	uint16_t port = prepare(&p);

	fx_connect(&p.a, port);
	CHECK_OK(fi_getpeer(p.a.ep, &seen, &len));
	CHECK_EQ(len, fx_sockaddr_len(&seen));
	CHECK(fx_same_host(&seen, p.b.config.addr));
	CHECK_EQ(fx_port(&seen), port);

	CHECK_OK(fi_getname(&p.a.ep->fid, &name, &len));
	CHECK_OK(fi_getpeer(p.b.ep, &seen, &len));
	CHECK(fx_same_host(&name, p.a.config.addr));
	CHECK_EQ(fx_port(&seen), fx_port(&name));

	len = 2;
	CHECK_EQ(fi_getname(&p.a.ep->fid, &seen, &len), -FI_ETOOSMALL);
	CHECK_EQ(len, fx_sockaddr_len(&name));
	fx_pair_close(&p);
}

static void setname_chooses_the_ports(void)
{
	union fx_sockaddr from = fx_sockaddr(fx_env("BRAID_ADDR"), 4711);
	union fx_sockaddr to = fx_sockaddr(fx_env("BRAID_ADDR"), 4712);
	size_t len = fx_sockaddr_len(&to);
	struct fi_info *info;
	struct fx_pair p;

	fx_need_braid();
	fx_pair_prepare(&p, &plain, &plain);
	CHECK_OK(fi_passive_ep(p.b.fabric, p.b.info, &p.b.pep, NULL));
	CHECK_OK(fi_setname(&p.b.pep->fid, &to, len));
	CHECK_OK(fi_pep_bind(p.b.pep, &p.b.eq->fid, 0));
	CHECK_OK(fi_listen(p.b.pep));

	fx_aim(&p.a, &to);
	CHECK_OK(fi_setname(&p.a.ep->fid, &from, len));
	CHECK_OK(fi_connect(p.a.ep, &to, NULL, 0));
	info = fx_expect_event(&p.b, FI_CONNREQ).info;
	CHECK_EQ(fx_port(info->dest_addr), fx_port(&from));
	fx_accept(&p.b, info);
	finish(&p);
}

static const struct fx_case cases[] = {
	FX_CASE(each_event_comes_once),
	FX_CASE(both_sides_shut_down),
	FX_CASE(request_describes_the_peer),
	FX_CASE(wildcard_listener),
	FX_CASE(ipv6),
	FX_CASE(destination_only_at_connect),
	FX_CASE(port_in_use),
	FX_CASE(short_cm_data),
	FX_CASE(largest_cm_data),
	FX_CASE(reject_with_data),
	FX_CASE(nobody_listens),
	FX_CASE(receives_before_connection),
	FX_CASE(listener_closed_before_accept),
	FX_CASE(closed_instead_of_accepted),
	FX_CASE(caller_gone_before_accept),
	FX_CASE(names_agree),
	FX_CASE(setname_chooses_the_ports),
};

FX_MAIN(cases)
