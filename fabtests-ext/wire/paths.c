/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Addressing and marking that only a real wire between two hosts can show. */
#include "../common/inspect.h"
#include "../common/remote.h"

#define DSCP 26
#define DATAGRAM 1000

static struct fx_remote remote;

static void exchange(struct fx_config config)
{
	struct fx_side side;

	fx_open(&side, &config);
	fx_remote_join(&remote, &side);
	fx_remote_exchange(&remote, &side, side.av ? DATAGRAM : FX_LARGE);
	fx_close(&side);
}

static void exchange_both_types(const char *addr)
{
	fx_await_domain(addr, "rxe0");
	exchange((struct fx_config){ .addr = addr, .type = FI_EP_MSG });
	exchange((struct fx_config){ .addr = addr, .type = FI_EP_DGRAM });
}

static void ipv4_and_ipv6(void)
{
	remote = fx_remote_meet();
	exchange_both_types(fx_env("BRAID_ADDR"));
	exchange_both_types(fx_env("BRAID_ADDR6"));
}

static void link_local_with_different_ifindexes(void)
{
	int host;

	remote = fx_remote_meet();
	host = 2 - remote.first;
	fx_sh("ip link add only6 link eth0 index %d up type vlan id 6",
	      600 + host);
	fx_undo("ip link delete only6");
	fx_sh("ip address add fe80::b%d/64 dev only6 nodad", host);
	exchange_both_types(remote.first ? "fe80::b1%only6" : "fe80::b2%only6");
}

/* Each host is the other's gateway to a subnet that it has no address in. */
static void through_a_gateway(void)
{
	int host;

	remote = fx_remote_meet();
	host = 2 - remote.first;
	fx_undo("ip route flush 10.%d.0.0/24; "
		"ip address flush dev eth0 to 10.0.0.0/8",
		3 - host);
	if (remote.first)
		fx_sh("ip address add 10.9.0.1/24 dev eth0");
	fx_sh("ip address add 10.%d.0.1/24 dev eth0; "
	      "ip route add 10.%d.0.0/24 via %s",
	      host, 3 - host, fx_env("BRAID_PEER"));
	exchange_both_types(remote.first ? "10.1.0.1" : "10.2.0.1");
}

static long counted(const char *counter)
{
	return fx_sh("nft list counter ip marks %s | "
		     "awk '/packets/ { print $2 }'",
		     counter);
}

static void check_marked(enum fi_ep_type type)
{
	fx_sh("nft reset counters table ip marks");
	exchange((struct fx_config){ .type = type,
				     .lanes = type == FI_EP_MSG ? 4 : 0,
				     .tclass = fi_tc_dscp_set(DSCP) });
	CHECK(counted("marked") > 0);
	CHECK_EQ(counted("unmarked"), 0);
}

/* Only packets with payload count: rdma_cm's own are shorter. */
static void traffic_class(void)
{
	fx_need_braid();
	remote = fx_remote_meet();
	fx_sh("nft add table ip marks");
	fx_undo("nft delete table ip marks");
	fx_sh("nft 'add counter ip marks marked; add counter ip marks unmarked; "
	      "add chain ip marks in { type filter hook input priority 0; }; "
	      "add rule ip marks in udp dport != 4791 accept; "
	      "add rule ip marks in ip protocol udp ip dscp %d "
	      "counter name marked accept; "
	      "add rule ip marks in udp length > %d counter name unmarked'",
	      DSCP, DATAGRAM);
	check_marked(FI_EP_MSG);
	check_marked(FI_EP_DGRAM);
}

static void silent_peer(void)
{
	struct fx_side side;

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_TIMEOUT", "10000", 1));
	remote = fx_remote_meet();
	fx_open(&side, &(struct fx_config){ 0 });
	fx_remote_join(&remote, &side);
	fx_remote_exchange(&remote, &side, 8);
	fx_undo("nft delete table ip silence");
	fx_sh("nft 'add table ip silence; "
	      "add chain ip silence in { type filter hook input priority 0; }; "
	      "add rule ip silence in udp dport 4791 drop'");
	fx_remote_sync(&remote, &side);

	fx_recv(&side, 0, 8);
	fx_post(&side, &(struct fx_request){
			       .op = FX_WRITE, .at = 8, .len = FX_LARGE });
	fx_expect(&side, side.tx_cq, side.buf + 8, FI_ETIMEDOUT);
	fx_expect(&side, side.rx_cq, side.buf, FI_ECANCELED);
	fx_expect_event(&side, FI_SHUTDOWN);
	fx_expect_quiet(&side);
	fx_remote_sync(&remote, &side);
	fx_close(&side);
}

static const struct fx_case cases[] = {
	FX_CASE(ipv4_and_ipv6),
	FX_CASE(link_local_with_different_ifindexes),
	FX_CASE(through_a_gateway),
	FX_CASE(traffic_class),
	FX_CASE(silent_peer),
};

FX_MAIN(cases)
