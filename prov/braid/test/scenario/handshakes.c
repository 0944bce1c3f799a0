/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Handshakes that are damaged, newer, lost or left half made. */
#include "bed.h"

/* Places in a handshake, from docs/wire.md. */
enum {
	MAGIC = 0,
	WIRE_VERSION = 2,
	KIND = 3,
	LANES = 4,
	DATA_LEN = 5,
	TOKEN = 24,
};

/* The messages of a connection of two lanes. */
enum {
	REQUEST,
	ACCEPT,
	JOIN,
};

static struct damage {
	unsigned int message;
	size_t at;
	uint8_t flip;
	unsigned int seen;
} damage;

static uint16_t port;

static void tamper(enum sim_traffic kind, uint8_t *data, size_t len)
{
	if (kind == SIM_CM_DATA && damage.seen++ == damage.message &&
	    damage.at < len)
		data[damage.at] ^= damage.flip;
}

static void start_damage(struct damage wanted)
{
	sim_tamper(NULL);
	damage = wanted;
	sim_tamper(tamper);
}

static void listen_on_b(const char *profile)
{
	bed_prepare(profile, (struct fx_config){ .lanes = 2 });
	port = fx_listen(b, SIM1_ADDR);
}

static void still_listens(void)
{
	fx_close_ep(a);
	fx_close_ep(b);
	fx_connect(a, port);
	fx_checked_exchange(a, FX_LARGE);
	fx_close_ep(a);
	fx_expect_event(b, FI_SHUTDOWN);
	fx_close_ep(b);
}

static void bad_request_is_refused_with_a_reason(void)
{
	static const struct {
		struct damage damage;
		const char *reason;
	} requests[] = {
		{ { .at = MAGIC, .flip = 1 }, "not a braid endpoint" },
		{ { .at = WIRE_VERSION, .flip = 3 }, "version 2" },
		{ { .at = KIND, .flip = 3 }, "another type of endpoint" },
		{ { .at = KIND, .flip = 0x80 }, "kind" },
		{ { .at = LANES, .flip = 0x80 }, "lanes" },
		{ { .at = DATA_LEN, .flip = 0x80 }, "length" },
	};

	listen_on_b("roce");
	for (size_t i = 0; i < FX_COUNT(requests); i++) {
		start_damage(requests[i].damage);
		fx_dial(a, SIM1_ADDR, port);
		CHECK_TEXT(fx_expect_eq_error(a, FI_ECONNABORTED).text,
			   requests[i].reason);
		still_listens();
	}
	bed_close();
}

static void dial_and_accept(void)
{
	fx_dial(a, SIM1_ADDR, port);
	fx_adopt(b, fx_expect_event(b, FI_CONNREQ).info);
	CHECK_OK(fi_accept(b->ep, NULL, 0));
}

static void newer_acceptance_fails_both_sides(void)
{
	listen_on_b("roce");
	start_damage((struct damage){ ACCEPT, WIRE_VERSION, 3, 0 });
	dial_and_accept();
	CHECK_TEXT(fx_expect_eq_error(a, EPROTO).text, "version 2");
	CHECK(fx_next_event(b).err);
	still_listens();
	bed_close();
}

static void expect_no_connection(struct fx_side *side)
{
	struct fx_event event = fx_next_event(side);

	if (event.type == FI_CONNECTED)
		fx_expect_event(side, FI_SHUTDOWN);
	else
		CHECK(event.err);
}

static void join_needs_the_token_and_a_lane(void)
{
	static const struct damage joins[] = { { JOIN, TOKEN + 7, 1, 0 },
					       { JOIN, LANES, 3, 0 } };

	listen_on_b("roce");
	for (size_t i = 0; i < FX_COUNT(joins); i++) {
		start_damage(joins[i]);
		dial_and_accept();
		CHECK_TEXT(fx_expect_eq_error(a, FI_ECONNABORTED).text,
			   "no such connection or lane");
		expect_no_connection(b);
		still_listens();
	}
	bed_close();
}

static void newer_rdm_peer_fails_the_send(void)
{
	struct fi_cq_err_entry entry;

	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	start_damage((struct damage){ REQUEST, WIRE_VERSION, 3, 0 });
	fx_send(a, 0, 8, 1);
	entry = fx_next(a, a->tx_cq);
	CHECK(entry.err);
	CHECK_TEXT(fi_cq_strerror(a->tx_cq, entry.prov_errno, entry.err_data,
				  NULL, 0),
		   "version 2");
	fx_checked_exchange(a, 8);
	bed_close();
}

/* Two lanes take two requests, two replies and two confirmations. */
static void lose_each_message(const char *profile, unsigned int messages)
{
	bed_set("FI_BRAID_TIMEOUT", 1000);
	listen_on_b(profile);
	sim_set_retry(10);
	for (unsigned int lost = 0; lost < messages; lost++) {
		sim_lose_cm(lost, 1);
		if (lost) {
			dial_and_accept();
			expect_no_connection(b);
		} else {
			fx_dial(a, SIM1_ADDR, port);
		}
		expect_no_connection(a);
		still_listens();
	}
	bed_close();
}

static void lost_message_ends_the_attempt(void)
{
	lose_each_message("roce", 6);
}

static void lost_message_ends_the_attempt_on_iwarp(void)
{
	lose_each_message("iwarp", 4);
}

static void unanswered_request_times_out(void)
{
	struct fi_info *request;

	bed_set("FI_BRAID_TIMEOUT", 100);
	listen_on_b("roce");
	fx_dial(a, SIM1_ADDR, port);
	request = fx_expect_event(b, FI_CONNREQ).info;
	CHECK_TEXT(fx_expect_eq_error(a, FI_ETIMEDOUT).text,
		   "FI_BRAID_TIMEOUT");
	fi_reject(b->pep, request->handle, NULL, 0);
	fi_freeinfo(request);
	bed_close();
}

static void waiting_requests_are_capped(void)
{
	struct fi_info *requests[3];
	struct fid_ep *callers[FX_COUNT(requests)];
	int backlog = FX_COUNT(requests);

	bed_prepare("roce", (struct fx_config){ 0 });
	CHECK_OK(fi_passive_ep(b->fabric, b->info, &b->pep, NULL));
	CHECK_OK(fi_control(&b->pep->fid, FI_BACKLOG, &backlog));
	CHECK_OK(fi_pep_bind(b->pep, &b->eq->fid, 0));
	CHECK_OK(fi_listen(b->pep));
	port = bed_port(&b->pep->fid);
	for (int i = 0; i < backlog; i++) {
		fx_dial(a, SIM1_ADDR, port);
		callers[i] = a->ep;
		requests[i] = fx_expect_event(b, FI_CONNREQ).info;
	}
	fx_dial(a, SIM1_ADDR, port);
	CHECK_TEXT(fx_expect_eq_error(a, FI_ECONNABORTED).text, "FI_BACKLOG");

	for (int i = 0; i < backlog; i++) {
		CHECK_OK(fi_close(&callers[i]->fid));
		fi_reject(b->pep, requests[i]->handle, NULL, 0);
		fi_freeinfo(requests[i]);
	}
	still_listens();
	bed_close();
}

static void removal_stops_only_a_bound_listener(void)
{
	struct fi_info *request;
	struct fid_pep *bound;

	listen_on_b("roce");
	bound = b->pep;
	port = fx_listen(b, NULL);
	sim_remove_device(1);
	CHECK(fx_expect_eq_error(b, FI_ENODEV).fid == &bound->fid);
	CHECK_OK(fi_close(&bound->fid));

	fx_dial(a, SIM0_ADDR, port);
	request = fx_expect_event(b, FI_CONNREQ).info;
	CHECK_TEXT(request->domain_attr->name, "sim0");
	fi_freeinfo(request);
	bed_close();
}

static size_t rtrs_to_lose = 2;

static void lose_rtrs(enum sim_traffic kind, uint8_t *data, size_t len)
{
	if (kind == SIM_WRITE_DATA && len == 8 && rtrs_to_lose) {
		memset(data, 0, len);
		rtrs_to_lose--;
	}
}

/* siw can overlook what comes right behind its answer to a call. */
static void overlooked_rtr_is_repeated(void)
{
	bed_set("FI_BRAID_TIMEOUT", 2000);
	bed_prepare("iwarp",
		    (struct fx_config){ .type = FI_EP_MSG, .lanes = 2 });
	sim_tamper(lose_rtrs);
	fx_pair_join(&pair);
	CHECK_EQ(rtrs_to_lose, 0);
	bed_traffic(8);
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(overlooked_rtr_is_repeated),
	FX_CASE(waiting_requests_are_capped),
	FX_CASE(removal_stops_only_a_bound_listener),
	FX_CASE(bad_request_is_refused_with_a_reason),
	FX_CASE(newer_acceptance_fails_both_sides),
	FX_CASE(join_needs_the_token_and_a_lane),
	FX_CASE(newer_rdm_peer_fails_the_send),
	FX_CASE(lost_message_ends_the_attempt),
	FX_CASE(lost_message_ends_the_attempt_on_iwarp),
	FX_CASE(unanswered_request_times_out),
};

FX_MAIN(cases)
