/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Calls that are slow, many, unanswered or short of ports. */
#include <limits.h>

#include "bed.h"

#define WORD sizeof(uint64_t)
#define SILENT 150
#define PACE 64

static void aim_at_socket_address(void)
{
	union fx_sockaddr to = fx_sockaddr(SIM1_ADDR, bed_port(&b->ep->fid));

	a->peer_addr = fx_insert_name(a, &to);
}

static void unanswered_call_is_made_again(void)
{
	static const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_RDM,
						 FI_EP_DGRAM };

	for (size_t i = 0; i < FX_COUNT(types); i++) {
		bed_prepare("roce", (struct fx_config){ .type = types[i] });
		sim_set_retry(10);
		sim_lose_cm(0, 3);
		fx_pair_join(&pair);
		if (types[i] == FI_EP_DGRAM)
			aim_at_socket_address();
		fx_checked_exchange(a, WORD);
		bed_close();
	}
}

static void lost_answer_is_asked_for_again(void)
{
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	sim_set_retry(10);
	sim_lose_cm(1, 1);
	fx_checked_exchange(a, WORD);
	bed_close();
}

static void set_timeout_ends_the_calls(void)
{
	struct fi_cq_err_entry entry;

	bed_set("FI_BRAID_TIMEOUT", 200);
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	sim_set_retry(10);
	sim_lose_cm(0, UINT_MAX);
	fx_send(a, 0, WORD, 1);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry), "FI_BRAID_TIMEOUT");
	bed_close();
}

static fi_addr_t insert_silent(uint16_t port)
{
	union fx_sockaddr to = fx_sockaddr(SIM1_ADDR, port);

	return fx_insert_name(a, &to);
}

static void calls_are_paced_and_silent_ones_give_way(void)
{
	size_t ids;

	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	sim_set_retry(60000);
	sim_lose_cm(0, SILENT);
	ids = sim_live(SIM_CM_ID);
	for (uint16_t port = 1; port <= PACE + 1; port++)
		CHECK_OK(fi_send(a->ep, a->buf, 0, NULL, insert_silent(port),
				 NULL));
	/* One more id is the listener for joins. */
	CHECK_EQ(sim_live(SIM_CM_ID) - ids, PACE + 1);

	for (uint16_t port = PACE + 2; port <= SILENT; port++)
		CHECK_OK(fi_send(a->ep, a->buf, 0, NULL, insert_silent(port),
				 NULL));
	fx_checked_exchange(a, WORD);
	bed_close();
}

static void silent_look_up_leaves_room(void)
{
	fi_addr_t silent;
	ssize_t ret;

	bed_open("roce", (struct fx_config){ .type = FI_EP_DGRAM });
	sim_set_retry(60000);
	sim_lose_cm(0, 1);
	silent = insert_silent(1);
	while (!(ret = fi_send(a->ep, a->buf, WORD, NULL, silent, NULL)))
		;
	CHECK_EQ(ret, -FI_EAGAIN);
	fx_checked_send(a, WORD);
	aim_at_socket_address();
	fx_checked_send(a, WORD);
	fx_close_ep(a);
	CHECK_TEXT(fx_log_take(), "has dropped");
	bed_close();
}

static void lanes_share_a_port(void)
{
	struct fid_ep *peers[4];

	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
	for (size_t i = 0; i < FX_COUNT(peers); i++)
		peers[i] = fx_endpoint(b, b->info);
	/* The listener for joins has its port before they run short. */
	fx_checked_exchange(a, WORD);
	sim_set_free_ports(2);
	for (size_t i = 0; i < FX_COUNT(peers); i++) {
		a->peer_addr = fx_insert(a, peers[i]);
		fx_send(a, 0, WORD, 1);
		fx_expect_tx(a, a->buf);
	}
	for (size_t i = 0; i < FX_COUNT(peers); i++)
		CHECK_OK(fi_close(&peers[i]->fid));
	bed_close();
}

static void caller_knows_its_port_at_once(void)
{
	struct fi_info *request;
	uint16_t port;

	bed_prepare("roce", (struct fx_config){ 0 });
	fx_dial(a, SIM1_ADDR, fx_listen(b, SIM1_ADDR));
	port = bed_port(&a->ep->fid);
	request = fx_expect_event(b, FI_CONNREQ).info;
	CHECK_EQ(port, fx_port(request->dest_addr));
	fx_accept(b, request);
	bed_close();
}

/* The simulation aborts if the accepting end posts before the caller has. */
static void iwarp_caller_sends_first_though_it_computes(void)
{
	for (size_t lanes = 1; lanes <= 2; lanes++) {
		bed_prepare("iwarp", (struct fx_config){ .lanes = lanes });
		fx_dial(a, SIM1_ADDR, fx_listen(b, SIM1_ADDR));
		fx_wait_alone(b);
		fx_accept(b, fx_expect_event(b, FI_CONNREQ).info);
		fx_fill(b->buf, FX_LARGE, lanes);
		fx_post(b,
			&(struct fx_request){ .op = FX_WRITE,
					      .len = FX_LARGE,
					      .flags = FI_DELIVERY_COMPLETE });
		fx_expect_tx(b, b->buf);
		CHECK_PAYLOAD(a->buf, FX_LARGE, lanes);
		bed_close();
	}
}

static void own_link_is_named_when_it_is_down(void)
{
	struct fi_cq_err_entry entry;

	bed_set("FI_BRAID_TIMEOUT", 400);
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM });
	fx_checked_exchange(a, WORD);
	sim_set_retry(10);
	sim_set_port(0, 1, false);
	fx_send(a, 0, WORD, 1);
	entry = fx_expect(a, a->tx_cq, a->buf, FI_ETIMEDOUT);
	CHECK_TEXT(fx_error_text(a->tx_cq, &entry),
		   "link of port 1 of sim0 is down");
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(unanswered_call_is_made_again),
	FX_CASE(lost_answer_is_asked_for_again),
	FX_CASE(set_timeout_ends_the_calls),
	FX_CASE(calls_are_paced_and_silent_ones_give_way),
	FX_CASE(silent_look_up_leaves_room),
	FX_CASE(lanes_share_a_port),
	FX_CASE(caller_knows_its_port_at_once),
	FX_CASE(iwarp_caller_sends_first_though_it_computes),
	FX_CASE(own_link_is_named_when_it_is_down),
};

FX_MAIN(cases)
