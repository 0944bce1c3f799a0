/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Parking with a connection manager that loses and remembers things. */
#include <unistd.h>

#include "bed.h"

static void open_rdm(void)
{
	bed_open("roce", (struct fx_config){ .type = FI_EP_RDM, .lanes = 1 });
}

/* No keepalive comes within the case's time. */
static void lost_disconnection_is_found(void)
{
	bed_set("FI_BRAID_TIMEOUT", 3600000);
	open_rdm();
	bed_traffic(8);
	sim_lose_cm(0, 1);
	CHECK_OK(fi_av_remove(a->av, &a->peer_addr, 1, 0));
	BED_AWAIT(fx_faults(a->ep).parked);
	fx_progress(a);
	CHECK_EQ(fx_ep_info(b->ep).peers, 1);

	for (size_t n = 0; n < 3; n++)
		fx_send(b, 8 * n, 8, n);
	for (size_t n = 0; n < 3; n++) {
		fx_recv(a, 0, 8);
		fx_received(a, 0, 8, n);
		fx_find_tx(b, 8 * n);
	}
	CHECK_EQ(fx_faults(b->ep).parked, 1);
	bed_close();
}

static void stale_call_is_made_again(void)
{
	open_rdm();
	CHECK_OK(fi_av_remove(a->av, &a->peer_addr, 1, 0));
	BED_AWAIT(!sim_list_qps(&(struct sim_qp_info){ 0 }, 1));
	a->peer_addr = fx_insert(a, b->ep);
	sim_refuse_as_stale(3);
	bed_traffic(8);
	bed_close();
}

/* The QP that has called the second side goes, and the third gets its number.
 */
static void qp_number_is_used_again(void)
{
	static struct fx_side sides[3];
	const uint64_t word = 1;

	sim_reset("roce");
	sim_reuse_qp_numbers();
	for (size_t i = 0; i < FX_COUNT(sides); i++) {
		const struct fx_config config = fx_rdm((struct fx_config){
			.addr = i ? SIM1_ADDR : SIM0_ADDR,
			.caps = FI_DIRECTED_RECV,
			.progress = i ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
			.no_desc = true });

		fx_open(&sides[i], &config);
		sides[i].ep = fx_endpoint(&sides[i], sides[i].info);
	}
	for (size_t i = 1; i < FX_COUNT(sides); i++)
		sides[i].peer_addr = fx_insert(&sides[i], sides[0].ep);

	/* A lost call lasts 500 ms.  The next is refused, and the third lost.
	 */
	sim_lose_cm(0, 1);
	CHECK_OK(fi_tinject(sides[0].ep, &word, sizeof(word),
			    fx_insert(sides, sides[1].ep), 1));
	sides[0].peer_addr = fx_insert(sides, sides[2].ep);
	fx_post_trecv(sides, (struct fx_tagged){
				     .len = 8, .tag = 2, .directed = true });
	usleep(200000);
	sim_refuse_as_stale(1);
	sim_lose_cm(1, 1);
	usleep(500000);
	fx_tsend(&sides[2], 0, 8, 2, 2);
	fx_find_tx(&sides[2], 0);
	fx_find_rx(sides, 0, 8, 2);

	fx_trecv(&sides[1], 0, 8, 1);
	CHECK_OK(fx_find(&sides[1], sides[1].rx_cq, sides[1].buf).err);
	for (size_t i = 0; i < FX_COUNT(sides); i++)
		fx_close(&sides[i]);
	bed_check_leaks();
}

static void removal_passes_over_msg_endpoints(void)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE };
	union fx_sockaddr name = fx_sockaddr(SIM1_ADDR, 1000);
	struct fid_av *av;
	struct fid_ep *ep;
	fi_addr_t addr;

	bed_prepare("roce", (struct fx_config){ 0 });
	CHECK_OK(fi_av_open(a->domain, &attr, &av, NULL));
	CHECK_OK(fi_endpoint(a->domain, a->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &av->fid, 0));
	CHECK_EQ(fi_av_insert(av, &name, 1, &addr, 0, NULL), 1);
	CHECK_OK(fi_av_remove(av, &addr, 1, 0));
	CHECK_OK(fi_close(&ep->fid));
	CHECK_OK(fi_close(&av->fid));
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(lost_disconnection_is_found),
	FX_CASE(stale_call_is_made_again),
	FX_CASE(qp_number_is_used_again),
	FX_CASE(removal_passes_over_msg_endpoints),
};

FX_MAIN(cases)
