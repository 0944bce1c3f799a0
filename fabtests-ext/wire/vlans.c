/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * DGRAM endpoints on two VLANs of one device, between two hosts whose GID
 * tables list the VLANs in opposite orders.  The second host is the server.
 */
#include "../common/inspect.h"
#include "../common/remote.h"

#define VLANS 2
#define LENGTH 4000
#define REPLIES 10

/* Where a name keeps its QP number. */
#define QP_NUM_AT 32
#define QP_NUM_SIZE 4

static const int ids[VLANS] = { 10, 20 };
static struct fx_remote remote;
static struct fx_side side;
static struct fid_ep *eps[VLANS];
static struct fx_name peers[VLANS];

static void open_vlan(int vlan)
{
	struct fi_info *info;
	char addr[INET_ADDRSTRLEN];

	snprintf(addr, sizeof(addr), "10.0.%d.%d", ids[vlan], 2 - remote.first);
	fx_sh("ip link add v%d link eth0 up type vlan id %d", ids[vlan],
	      ids[vlan]);
	fx_undo("ip link delete v%d", ids[vlan]);
	fx_sh("ip address add %s/24 dev v%d", addr, ids[vlan]);
	fx_await_domain(addr, "rxe0");
	info = fx_getinfo(&side.config, addr, NULL, FI_SOURCE);
	eps[vlan] = fx_endpoint(&side, info);
	fi_freeinfo(info);
}

/* Both endpoints share the side's domain, region and CQs. */
static void set_up(void)
{
	struct fx_name names[VLANS];

	fx_need_braid();
	remote = fx_remote_meet();
	fx_open(&side,
		&(struct fx_config){ .type = FI_EP_DGRAM,
				     .caps = FI_SOURCE | FI_SOURCE_ERR });
	open_vlan(remote.first);
	open_vlan(!remote.first);
	for (int vlan = 0; vlan < VLANS; vlan++)
		names[vlan] = fx_name_of(eps[vlan]);
	fx_remote_swap(&remote, NULL, names, peers, sizeof(names));
}

static void tear_down(void)
{
	fx_remote_sync(&remote, &side);
	for (int vlan = 0; vlan < VLANS; vlan++)
		CHECK_OK(fi_close(&eps[vlan]->fid));
	side.ep = NULL;
	fx_close(&side);
}

/* Each endpoint receives into a place of its own. */
static size_t inbox(int vlan)
{
	return (size_t)(1 + vlan) * LENGTH;
}

static void post_receive(int vlan)
{
	side.ep = eps[vlan];
	memset(side.buf + inbox(vlan), 0, LENGTH);
	fx_recv(&side, inbox(vlan), LENGTH);
}

static void send_on(int vlan, uint64_t seed)
{
	side.ep = eps[vlan];
	fx_send(&side, 0, LENGTH, seed);
	fx_expect_tx(&side, side.buf);
}

static long bytes_sent(int vlan)
{
	return fx_sh("cat /sys/class/net/v%d/statistics/tx_bytes", ids[vlan]);
}

static void ask(int vlan)
{
	side.peer_addr = fx_insert_name(&side, peers[vlan].bytes);
	send_on(vlan, vlan);
	for (int i = 0; i < REPLIES; i++) {
		post_receive(vlan);
		fx_received(&side, inbox(vlan), LENGTH, 100 + i);
	}
}

static void answer(int vlan)
{
	long here = bytes_sent(vlan), there = bytes_sent(!vlan);

	side.peer_addr = fx_insert_name(&side, fx_expect_stranger(&side).bytes);
	CHECK_PAYLOAD(side.buf + inbox(vlan), LENGTH, vlan);
	for (int i = 0; i < REPLIES; i++)
		send_on(vlan, 100 + i);
	CHECK(bytes_sent(vlan) - here >= (long)REPLIES * LENGTH);
	CHECK(bytes_sent(!vlan) - there < LENGTH);
}

static void replies_leave_on_the_requests_vlan(void)
{
	set_up();
	for (int vlan = 0; vlan < VLANS && !remote.first; vlan++)
		post_receive(vlan);
	for (int vlan = 0; vlan < VLANS; vlan++) {
		fx_remote_sync(&remote, &side);
		if (remote.first)
			ask(vlan);
		else
			answer(vlan);
	}
	fx_expect_quiet(&side);
	CHECK_EQ(fx_ep_info(eps[0]).rx_foreign + fx_ep_info(eps[1]).rx_foreign,
		 0);
	tear_down();
}

static void misaddress(void)
{
	struct fx_name crossed = peers[1];

	memcpy(crossed.bytes + QP_NUM_AT, peers[0].bytes + QP_NUM_AT,
	       QP_NUM_SIZE);
	side.peer_addr = fx_insert_name(&side, crossed.bytes);
	send_on(1, 1);
	fx_remote_sync(&remote, &side);
	side.peer_addr = fx_insert_name(&side, peers[0].bytes);
	send_on(0, 2);
}

static void drop_misaddressed(void)
{
	double since = 0;

	while (!fx_ep_info(eps[0]).rx_foreign) {
		fx_progress(&side);
		fx_idle(&since, "the foreign datagram to be counted");
	}
	fx_expect_quiet(&side);
	CHECK_ZERO(side.buf + inbox(0), (size_t)VLANS * LENGTH);

	/* The receive that it did not take is still there. */
	fx_remote_sync(&remote, &side);
	fx_expect_stranger(&side);
	CHECK_PAYLOAD(side.buf + inbox(0), LENGTH, 2);
	CHECK_EQ(fx_ep_info(eps[0]).rx_foreign, 1);
	CHECK_EQ(fx_ep_info(eps[1]).rx_foreign, 0);
}

static void foreign_datagram_is_dropped(void)
{
	set_up();
	for (int vlan = 0; vlan < VLANS; vlan++)
		post_receive(vlan);
	fx_remote_sync(&remote, &side);
	if (remote.first)
		misaddress();
	else
		drop_misaddressed();
	tear_down();
}

static const struct fx_case cases[] = {
	FX_CASE(replies_leave_on_the_requests_vlan),
	FX_CASE(foreign_datagram_is_dropped),
};

FX_MAIN(cases)
