/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A process hands braid an inject and makes no further call: it must leave. */
#include <stdlib.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
/* More than a receiver's 256 buffers and a send queue's 128 slots hold. */
#define BURST 500

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void inject(uint64_t seed)
{
	fx_fill(a->buf, WORD, seed);
	CHECK_OK(fi_inject(a->ep, a->buf, WORD, a->peer_addr));
}

static void expect_at_b(size_t count)
{
	fx_wait_alone(b);
	for (size_t i = 0; i < count; i++) {
		fx_recv(b, 0, WORD);
		fx_received(b, 0, WORD, i);
	}
}

static void first_contact(enum fi_threading threading)
{
	fx_rdm_open(&pair, (struct fx_config){ .threading = threading });
	inject(0);
	expect_at_b(1);
	fx_rdm_close(&pair);
}

static void rdm_first_contact(void)
{
	first_contact(FI_THREAD_DOMAIN);
}

static void rdm_first_contact_thread_safe(void)
{
	first_contact(FI_THREAD_SAFE);
}

static void rdm_burst_on_a_live_connection(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .threading = FI_THREAD_DOMAIN });
	fx_checked_exchange(a, WORD);
	for (size_t i = 0; i < BURST; i++)
		inject(i);
	expect_at_b(BURST);
	fx_rdm_close(&pair);
}

static void rdm_paused_sender(void)
{
	CHECK_OK(setenv("FI_BRAID_UNEXPECTED_SIZE", "0", 1));
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_tsend(a, FX_KIB, WORD, 1, 1);
	fx_find_tx(a, FX_KIB);
	fx_await_arrival(b, 1);
	fx_expect_quiet(a);

	inject(0);
	expect_at_b(1);

	/* Nor does a close lose one for which no receive is posted yet. */
	inject(0);
	fx_close_ep(a);
	expect_at_b(1);
	fx_rdm_close(&pair);
}

static void rdm_inject_that_waits_for_its_match(void)
{
	fx_rdm_open(&pair, (struct fx_config){ 0 });
	fx_checked_exchange(a, WORD);
	fx_fill(a->buf, WORD, 0);
	fx_post(a,
		&(struct fx_request){ .op = FX_SEND,
				      .len = WORD,
				      .flags = FI_INJECT | FI_MATCH_COMPLETE });
	expect_at_b(1);
	fx_expect_tx(a, a->buf);
	fx_rdm_close(&pair);
}

static void msg_behind_a_striped_write(void)
{
	fx_pair_open(&pair,
		     &(struct fx_config){ .threading = FI_THREAD_DOMAIN });
	fx_checked_exchange(a, WORD);
	fx_recv(b, 0, WORD);
	fx_post(a, &(struct fx_request){ .op = FX_WRITE,
					 .at = FX_KIB,
					 .len = FX_LARGE,
					 .peer_at = FX_KIB });
	inject(0);
	fx_wait_alone(b);
	fx_received(b, 0, WORD, 0);
	fx_expect_tx(a, a->buf + FX_KIB);
	fx_pair_close(&pair);
}

static void msg_with_more_that_never_comes(void)
{
	fx_pair_open(&pair, &(struct fx_config){ 0 });
	fx_checked_exchange(a, WORD);
	fx_recv(b, 0, WORD);
	fx_fill(a->buf, WORD, 0);
	fx_post(a, &(struct fx_request){ .op = FX_SEND,
					 .len = WORD,
					 .flags = FI_INJECT | FI_MORE });
	fx_wait_alone(b);
	fx_received(b, 0, WORD, 0);
	fx_pair_close(&pair);
}

static void dgram_that_needs_a_look_up(void)
{
	union fx_sockaddr to;

	fx_pair_open(&pair, &(struct fx_config){ .type = FI_EP_DGRAM });
	to = fx_sockaddr(b->config.addr, fx_name_port(b->ep));
	a->peer_addr = fx_insert_name(a, &to);
	inject(0);
	expect_at_b(1);
	fx_pair_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(rdm_first_contact),
	FX_CASE(rdm_first_contact_thread_safe),
	FX_CASE(rdm_burst_on_a_live_connection),
	FX_CASE(rdm_paused_sender),
	FX_CASE(rdm_inject_that_waits_for_its_match),
	FX_CASE(msg_behind_a_striped_write),
	FX_CASE(msg_with_more_that_never_comes),
	FX_CASE(dgram_that_needs_a_look_up),
};

FX_MAIN(cases)
