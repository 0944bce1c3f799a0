/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What fi_getinfo offers on a host with one device, and how hints narrow it. */
#include "../common/pair.h"

static const struct fx_config msg = { .type = FI_EP_MSG };
static const struct fx_config dgram = { .type = FI_EP_DGRAM };

static bool is_rnic(const struct fi_info *info)
{
	return fx_sh("grep RNIC /sys/class/infiniband/%s/node_type | wc -l",
		     info->domain_attr->name);
}

/* Other cases check less where an entry has iWARP's limits. */
static void check_iwarp_limits(const struct fi_info *info)
{
	bool rnic = is_rnic(info);

	if (rnic && info->ep_attr->type == FI_EP_MSG)
		CHECK(!fx_has_cq_data(info));
	else
		CHECK(info->domain_attr->cq_data_size >= 4);
	if (info->ep_attr->type == FI_EP_MSG)
		CHECK_EQ(fx_is_iwarp(info), rnic);
}

static void check_entry(const struct fi_info *info)
{
	CHECK_TEXT(info->fabric_attr->prov_name, "braid");
	CHECK(info->nic && info->nic->device_attr && info->nic->bus_attr &&
	      info->nic->link_attr);
	CHECK(!strcmp(info->nic->device_attr->name, info->domain_attr->name));
	fx_sh("test -d /sys/class/infiniband/%s", info->domain_attr->name);
	CHECK_EQ(info->nic->link_attr->state, FI_LINK_UP);
	CHECK(info->nic->link_attr->mtu >= 256);
	CHECK(info->tx_attr->size && info->rx_attr->size);
	CHECK(info->tx_attr->inject_size <= info->ep_attr->max_msg_size);
	check_iwarp_limits(info);
	CHECK_EQ(info->tx_attr->caps & ~info->caps, 0);
	CHECK_EQ(info->rx_attr->caps & ~info->caps, 0);
	CHECK(!info->dest_addr);
}

static const struct fi_info *find(const struct fi_info *info,
				  enum fi_ep_type type, const char *addr)
{
	for (; info; info = info->next)
		if (info->ep_attr->type == type &&
		    !strcmp(info->fabric_attr->prov_name, "braid") &&
		    fx_same_host(info->src_addr, addr))
			return info;
	FAIL("no entry of type %d for %s", type, addr);
}

static void lists_every_address_and_type(void)
{
	const char *addrs[] = { fx_env("BRAID_ADDR"), fx_env("BRAID_ADDR6") };
	struct fi_info *list, *copy;

	fx_need_braid();
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, NULL, &list));
	for (size_t i = 0; i < FX_COUNT(addrs); i++) {
		check_entry(find(list, FI_EP_MSG, addrs[i]));
		check_entry(find(list, FI_EP_RDM, addrs[i]));
		if (!fx_on_iwarp())
			check_entry(find(list, FI_EP_DGRAM, addrs[i]));
	}
	copy = fi_dupinfo(find(list, FI_EP_MSG, addrs[0]));
	fi_freeinfo(list);
	CHECK(copy);
	check_entry(copy);
	fi_freeinfo(copy);
}

static void check_address(const void *addr, const char *host, uint16_t port)
{
	CHECK(fx_same_host(addr, host));
	CHECK_EQ(ntohs(((const struct sockaddr_in *)addr)->sin_port), port);
}

static void resolve(const struct fx_config *config, const char *node)
{
	struct fi_info *list = fx_getinfo(config, node, "4711", FI_SOURCE);

	for (struct fi_info *info = list; info; info = info->next) {
		CHECK_EQ(info->ep_attr->type, config->type);
		check_address(info->src_addr, node, 4711);
		CHECK(!info->dest_addr);
	}
	fi_freeinfo(list);

	list = fx_getinfo(config, node, "4712", FI_NUMERICHOST);
	check_address(list->dest_addr, node, 4712);
	check_address(list->src_addr, node, 0);
	fi_freeinfo(list);
}

static void node_and_service(void)
{
	resolve(&msg, fx_env("BRAID_ADDR"));
	resolve(&msg, fx_env("BRAID_ADDR6"));
	fx_need_braid();
	if (fx_on_iwarp())
		return;
	resolve(&dgram, fx_env("BRAID_ADDR"));
	resolve(&dgram, fx_env("BRAID_ADDR6"));
}

static void *copy_of(const char *host, uint16_t port, size_t *len)
{
	union fx_sockaddr *addr = malloc(sizeof(*addr));

	CHECK(addr);
	*addr = fx_sockaddr(host, port);
	*len = fx_sockaddr_len(addr);
	return addr;
}

static void addresses_in_hints(void)
{
	const char *addr = fx_env("BRAID_ADDR");
	struct fi_info *hints = fx_hints(&msg), *info;

	hints->addr_format = FI_SOCKADDR_IN;
	hints->src_addr = copy_of(addr, 4711, &hints->src_addrlen);
	hints->dest_addr = copy_of(addr, 4712, &hints->dest_addrlen);
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK_EQ(info->addr_format, FI_SOCKADDR_IN);
	check_address(info->src_addr, addr, 4711);
	check_address(info->dest_addr, addr, 4712);
	fi_freeinfo(info);

	hints->src_addrlen = 4;
	CHECK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info) < 0);
	fi_freeinfo(hints);
}

static void hints_are_honoured(void)
{
	const struct fx_config config = { .threading = FI_THREAD_DOMAIN,
					  .order = FI_ORDER_SAS | FI_ORDER_WAW,
					  .queue_size = 1000 };
	struct fi_info *hints = fx_hints(&config), *info;

	hints->caps = FI_MSG;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK_EQ(info->caps & (FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_ATOMIC),
		 FI_MSG | FI_SEND | FI_RECV);
	CHECK_EQ(info->mode & ~hints->mode, 0);
	CHECK_EQ(info->domain_attr->mr_mode & ~hints->domain_attr->mr_mode, 0);
	CHECK_EQ(info->domain_attr->threading, config.threading);
	CHECK_EQ(info->tx_attr->msg_order & config.order, config.order);
	CHECK(info->tx_attr->op_flags & FI_DELIVERY_COMPLETE);
	CHECK(info->tx_attr->size >= config.queue_size);
	CHECK(info->rx_attr->size >= config.queue_size);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* Returns false when the choices have run out. */
static bool ask_too_much(struct fi_info *hints, int choice)
{
	switch (choice) {
	case 0:
		hints->caps |= FI_COLLECTIVE;
		return true;
	case 1:
		hints->tx_attr->inject_size = FX_MIB;
		return true;
	case 2:
		hints->tx_attr->iov_limit = 1000;
		return true;
	case 3:
		hints->rx_attr->size = SIZE_MAX / 2;
		return true;
	case 4:
		hints->ep_attr->max_msg_size = SIZE_MAX;
		return true;
	case 5:
		hints->domain_attr->cq_data_size = 64;
		return true;
	case 6:
		hints->domain_attr->mr_mode = 1 << 1; /* FI_MR_SCALABLE */
		return true;
	case 7:
		hints->addr_format = FI_ADDR_PSMX2;
		return true;
	case 8:
		hints->domain_attr->name = strdup("rxe");
		return true;
	default:
		return false;
	}
}

static void impossible_hints_are_explained(void)
{
	struct fi_info *offer, *hints, *info;

	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	offer = fx_getinfo(&msg, NULL, NULL, 0);
	for (int choice = 0; ask_too_much(hints = fx_hints(&msg), choice);
	     choice++) {
		fx_log_take();
		if (fi_getinfo(FX_API, NULL, NULL, 0, hints, &info) !=
		    -FI_ENODATA)
			FAIL("impossible hints %d were accepted", choice);
		if (fx_is_braid() &&
		    !strstr(fx_log_take(), offer->domain_attr->name))
			FAIL("hints %d: the log names no device", choice);
		fi_freeinfo(hints);
	}
	fi_freeinfo(hints);
	fi_freeinfo(offer);
}

static void own_entry_as_hints(void)
{
	const struct fx_config *configs[] = { &msg, &dgram };
	size_t count = fx_on_iwarp() ? 1 : FX_COUNT(configs);

	for (size_t i = 0; i < count; i++) {
		struct fi_info *entry, *again;

		entry = fx_getinfo(configs[i], fx_env("BRAID_ADDR"), NULL,
				   FI_SOURCE);
		CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, entry, &again));
		CHECK_EQ(again->caps, entry->caps);
		CHECK_TEXT(again->domain_attr->name, entry->domain_attr->name);
		fi_freeinfo(again);
		fi_freeinfo(entry);
	}
}

static const struct fx_case cases[] = {
	FX_CASE(lists_every_address_and_type),
	FX_CASE(node_and_service),
	FX_CASE(addresses_in_hints),
	FX_CASE(hints_are_honoured),
	FX_CASE(impossible_hints_are_explained),
	FX_CASE(own_entry_as_hints),
};

FX_MAIN(cases)
