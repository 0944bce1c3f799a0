/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Parking with a connection manager that loses and remembers things. */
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
	FX_CASE(removal_passes_over_msg_endpoints),
};

FX_MAIN(cases)
