/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which RDM endpoint fi_getinfo() lists first, and what it promises MPI. */
#include "../common/rdm.h"

#define BASIC_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ATOMIC_ORDERS                                                          \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |     \
	 FI_ORDER_ATOMIC_WAW)

/* The place of the first RDM entry of this provider, or -1. */
static int place_of(const char *provider, const char *hinted)
{
	struct fi_info *hints = fx_hints(
		&(struct fx_config){ .type = FI_EP_RDM, .caps = FI_TAGGED });
	struct fi_info *list = NULL, *info;
	int place = 0;

	hints->mode = FI_CONTEXT;
	hints->fabric_attr->prov_name = hinted ? strdup(hinted) : NULL;
	fi_getinfo(FX_API, NULL, NULL, 0, hints, &list);
	for (info = list; info; info = info->next, place++)
		if (!strcmp(info->fabric_attr->prov_name, provider))
			break;
	if (!info)
		place = -1;
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return place;
}

static void native_endpoint_comes_first(void)
{
	fx_need_braid();
	CHECK_EQ(place_of("braid", NULL), 0);
	CHECK_EQ(place_of("braid", "braid"), 0);
	CHECK_EQ(place_of("braid;ofi_rxm", NULL), -1);
	CHECK_EQ(place_of("braid;ofi_rxd", NULL), -1);
}

static void choose_layered(const char *provider)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_PROVIDER", provider, 1));
	CHECK_EQ(place_of(provider, NULL), 0);
}

static void variable_names_rxm(void)
{
	choose_layered("braid;ofi_rxm");
}

static void variable_names_rxd(void)
{
	choose_layered("braid;ofi_rxd");
}

static void switch_lets_hints_name_a_layer(void)
{
	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_LAYERED", "1", 1));
	CHECK_EQ(place_of("braid;ofi_rxm", "braid;ofi_rxm"), 0);
	CHECK_EQ(place_of("braid;ofi_rxd", "braid;ofi_rxd"), 0);
	CHECK(place_of("braid", NULL) >= 0);
}

static void check_offer(uint64_t caps, int mr_mode, uint64_t order,
			enum fi_threading threading)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	CHECK(hints);
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = caps;
	hints->domain_attr->mr_mode = mr_mode;
	hints->domain_attr->threading = threading;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = order;
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK_EQ(info->caps & caps, caps);
	CHECK_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	CHECK_EQ(info->domain_attr->mr_mode & ~(mr_mode & BASIC_MR), 0);
	CHECK_EQ(info->domain_attr->threading, threading);
	CHECK_EQ(info->tx_attr->msg_order & order, order);
	CHECK(info->domain_attr->cq_data_size >= 4);
	CHECK(info->src_addrlen <= FI_NAME_MAX);
	CHECK(!(caps & FI_TAGGED) || info->ep_attr->mem_tag_format >> 63);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void hints_of_mpi_libraries_are_met(void)
{
	const uint64_t tagged = FI_TAGGED | FI_DIRECTED_RECV;

	fx_need_braid();
	check_offer(tagged | FI_LOCAL_COMM | FI_REMOTE_COMM, 0, FI_ORDER_SAS,
		    FI_THREAD_DOMAIN);
	check_offer(FI_RMA | FI_ATOMIC, BASIC_MR, 0, FI_THREAD_SAFE);
	check_offer(tagged | FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC,
		    BASIC_MR | FI_MR_LOCAL, FI_ORDER_SAS | ATOMIC_ORDERS,
		    FI_THREAD_COMPLETION);
}

static const struct fx_case cases[] = {
	FX_CASE(native_endpoint_comes_first),
	FX_CASE(variable_names_rxm),
	FX_CASE(variable_names_rxd),
	FX_CASE(switch_lets_hints_name_a_layer),
	FX_CASE(hints_of_mpi_libraries_are_met),
};

FX_MAIN(cases)
