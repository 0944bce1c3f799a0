/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The device rule for RDM endpoints, on a host that has two devices. */
#include <sys/wait.h>

#include "../common/rdm.h"

static struct fx_pair first, second;

static void expect_other_device(struct fx_side *side, const char *addr,
				const char *other)
{
	struct fi_cq_err_entry entry =
		fx_expect(side, side->tx_cq, side->buf, FI_EDOMAIN);
	char buf[256];
	const char *text = fi_cq_strerror(side->tx_cq, entry.prov_errno,
					  entry.err_data, buf, sizeof(buf));

	CHECK_TEXT(text, addr);
	CHECK_TEXT(text, side->info->domain_attr->name);
	CHECK_TEXT(text, other);
}

static void peer_on_another_device(void)
{
	struct fx_side *a = &first.a, *far = &second.b;
	fi_addr_t near;

	fx_need_braid();
	fx_rdm_open(&second,
		    (struct fx_config){ .addr = fx_env("BRAID_ADDR2") });
	fx_rdm_open(&first, (struct fx_config){ 0 });
	near = a->peer_addr;
	a->peer_addr = fx_insert(a, far->ep);
	fx_recv(far, 0, 8);
	for (int again = 0; again < 2; again++) {
		fx_send(a, 0, 8, 1);
		expect_other_device(a, far->config.addr,
				    far->info->domain_attr->name);
	}
	fx_expect_quiet(far);
	CHECK_EQ(fx_count_qps(), 0);

	a->peer_addr = near;
	fx_checked_exchange(a, FX_LARGE);
	fx_send(&second.a, 0, 8, 2);
	fx_find_tx(&second.a, 0);
	fx_find_rx(far, 0, 8, 2);
	CHECK_TEXT(fx_ep_info(a->ep).device, "rxe0");
	CHECK_TEXT(fx_ep_info(far->ep).device, "rxe1");
	fx_rdm_close(&first);
	fx_rdm_close(&second);
}

/* The refusal may come from either call, but the endpoint never starts. */
static void source_on_another_device(void)
{
	const struct fx_config config = fx_rdm((struct fx_config){ 0 });
	union fx_sockaddr other = fx_sockaddr(fx_env("BRAID_ADDR2"), 0);
	struct fx_side *a = &first.a;
	int ret;

	fx_need_braid();
	fx_open(a, &config);
	memcpy(a->info->src_addr, &other, a->info->src_addrlen);
	ret = fi_endpoint(a->domain, a->info, &a->ep, NULL);
	if (!ret) {
		CHECK_OK(fi_ep_bind(a->ep, &a->av->fid, 0));
		CHECK_OK(fi_ep_bind(a->ep, &a->tx_cq->fid,
				    FI_TRANSMIT | FI_RECV));
		ret = fi_enable(a->ep);
	}
	CHECK_EQ(ret, -FI_EDOMAIN);
	CHECK_TEXT(fx_log_take(), "rxe1");
	fx_close(a);
}

/* Opens a client, which knows the server by the client's own IP address. */
static void aim_at_own_host(struct fx_side *client, struct fx_side *server,
			    const char *addr)
{
	union fx_sockaddr to = fx_sockaddr(addr, fx_name_port(server->ep));
	struct fx_config config = server->config;

	config.addr = addr;
	fx_open(client, &config);
	client->ep = fx_endpoint(client, client->info);
	client->peer_addr = fx_insert_name(client, &to);
	server->peer_addr = fx_insert(server, client->ep);
	fx_link(client, server);
}

static void port_only_hears_its_device(void)
{
	const char *addrs[] = { "203.0.113.1", fx_env("BRAID_ADDR6"),
				fx_env("BRAID_ADDR") };
	const struct fx_config config = fx_rdm((struct fx_config){ 0 });
	struct fx_side *server = &first.a, *client = &first.b;
	struct fi_info *info;

	fx_need_braid();
	fx_undo("ip address flush dev d0 to 203.0.113.0/24");
	fx_sh("ip address add 203.0.113.1/24 dev d0");
	fx_await_domain(addrs[0], "rxe0");
	fx_open(server, &config);
	info = fx_getinfo(&config, NULL, "7603", FI_SOURCE);
	server->ep = fx_endpoint(server, info);
	fi_freeinfo(info);
	for (size_t i = 0; i < FX_COUNT(addrs); i++) {
		aim_at_own_host(client, server, addrs[i]);
		fx_checked_exchange(client, FX_LARGE);
		fx_close(client);
	}
	aim_at_own_host(client, server, fx_env("BRAID_ADDR2"));
	fx_send(client, 0, 8, 1);
	expect_other_device(client, client->config.addr, "rxe0");
	fx_rdm_close(&first);
}

/* The listing has every device, and the server picks its own address. */
static void serve_port(struct fx_side *server, const char *addr)
{
	const struct fx_config config =
		fx_rdm((struct fx_config){ .addr = addr });
	struct fi_info *list, *info;

	fx_open(server, &config);
	info = list = fx_getinfo(&config, NULL, "7604", FI_SOURCE);
	while (info && strcmp(info->domain_attr->name,
			      server->info->domain_attr->name) != 0)
		info = info->next;
	CHECK(info);
	server->ep = fx_endpoint(server, info);
	fi_freeinfo(list);
}

static void port_only_in_a_process_for_each_device(void)
{
	const char *addrs[] = { fx_env("BRAID_ADDR2"),
				fx_env("BRAID_ADDR2_6") };
	struct fx_side *server = &first.a, *client = &first.b;
	int talk[2], status;
	pid_t child;
	char byte;

	fx_need_braid();
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, talk));
	child = fork();
	CHECK(child >= 0);
	close(talk[!child]);
	if (!child) {
		serve_port(server, fx_env("BRAID_ADDR"));
		CHECK_EQ(write(talk[0], "", 1), 1);
		CHECK_EQ(read(talk[0], &byte, 1), 0);
		fx_close(server);
		exit(EXIT_SUCCESS);
	}
	CHECK_EQ(read(talk[1], &byte, 1), 1);
	serve_port(server, addrs[0]);
	for (size_t i = 0; i < FX_COUNT(addrs); i++) {
		aim_at_own_host(client, server, addrs[i]);
		fx_checked_exchange(client, FX_LARGE);
		fx_close(client);
	}
	fx_close(server);
	close(talk[1]);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static void flip_bond(const char *netdev, const char *device)
{
	fx_sh("ip link set bond0 type bond active_slave %s", netdev);
	fx_await_domain(fx_env("BRAID_ADDR"), device);
}

static void bond_moves_the_address(void)
{
	struct fx_side *a = &first.a;

	fx_need_braid();
	if (strcmp(fx_env("BRAID_TOPOLOGY"), "bond") != 0)
		fx_skip("the case needs a bond");
	fx_await_domain(fx_env("BRAID_ADDR"), "rxe0");
	fx_rdm_open(&first, (struct fx_config){ 0 });
	fx_undo("ip link set bond0 type bond active_slave d0");
	flip_bond("d1", "rxe1");
	fx_send(a, 0, 8, 1);
	expect_other_device(a, a->config.addr, "rxe1");

	flip_bond("d0", "rxe0");
	fx_checked_exchange(a, FX_LARGE);
	fx_rdm_close(&first);
}

static const struct fx_case cases[] = {
	FX_CASE(peer_on_another_device),
	FX_CASE(source_on_another_device),
	FX_CASE(port_only_hears_its_device),
	FX_CASE(port_only_in_a_process_for_each_device),
	FX_CASE(bond_moves_the_address),
};

FX_MAIN(cases)
