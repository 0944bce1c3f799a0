/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Translates hints and entries between the verbs provider's terms and braid's.
 */
#include "stand_in.h"

#include "info/info.h"
#include "ud_name.h"

#define DGRAM_SUFFIX "-dgram"

/* Returns where `suffix` starts in `name`, which may be NULL; or NULL. */
static char *find_suffix(char *name, const char *suffix)
{
	size_t len = name ? strlen(name) : 0;

	if (len <= strlen(suffix))
		return NULL;
	name += len - strlen(suffix);
	return strcmp(name, suffix) ? NULL : name;
}

static char *domain_name(const struct fi_info *info)
{
	return info && info->domain_attr ? info->domain_attr->name : NULL;
}

static int replace(void **addr, size_t *len, const void *bytes, size_t size)
{
	void *copy = malloc(size);

	if (!copy)
		return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
	free(*addr);
	*addr = memcpy(copy, bytes, size);
	*len = size;
	return 0;
}

/* No socket address has the length of a UD name. */
static int import_address(void **addr, size_t *len)
{
	uint8_t bytes[BRAID_NAME_SIZE];
	struct braid_name name;

	if (!*addr || *len != BRAID_UD_NAME_SIZE)
		return 0;
	if (braid_ud_name_import(&name, *addr))
		return -FI_EINVAL;
	return replace(addr, len, bytes, braid_name_encode(&name, bytes));
}

static int export_address(void **addr, size_t *len)
{
	uint8_t bytes[BRAID_UD_NAME_SIZE];
	size_t size = sizeof(bytes);
	struct braid_name name;

	if (!*addr)
		return 0;
	if (braid_name_import(&name, *addr, *len) < 0)
		return -FI_EINVAL;
	braid_ud_name_export(&name, bytes, &size);
	return replace(addr, len, bytes, size);
}

int braid_verbs_info_import(const struct fi_info *info, struct fi_info **copy)
{
	struct fi_info *own = fi_dupinfo(info);
	char *suffix = find_suffix(domain_name(own), DGRAM_SUFFIX);
	int ret;

	if (!own)
		return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
	if (suffix)
		*suffix = '\0';
	if (own->addr_format == FI_ADDR_IB_UD)
		own->addr_format = FI_FORMAT_UNSPEC;
	ret = import_address(&own->src_addr, &own->src_addrlen);
	if (!ret)
		ret = import_address(&own->dest_addr, &own->dest_addrlen);
	if (ret)
		fi_freeinfo(own);
	else
		*copy = own;
	return ret;
}

/*
 * A program that was written for verbs counts on automatic progress without
 * asking for it.  The layers above make progress themselves.
 */
const char *braid_verbs_adapt(struct fi_info *offer,
			      const struct braid_device *device, bool layered)
{
	if (offer->ep_attr->type == FI_EP_RDM)
		return "as verbs, it leaves those to ofi_rxm";
	if (offer->ep_attr->type == FI_EP_DGRAM) {
		offer->ep_attr->protocol = FI_PROTO_IB_UD;
		/* Its err_data would be a name in braid's format. */
		offer->caps &= ~(FI_SOURCE_ERR | FI_AV_USER_ID);
	} else {
		offer->ep_attr->protocol =
			device->iwarp ? FI_PROTO_IWARP : FI_PROTO_RDMA_CM_IB_RC;
	}
	if (!layered)
		offer->domain_attr->data_progress = FI_PROGRESS_AUTO;
	return NULL;
}

/* Returns what the hints want of verbs that the stand-in lacks, or NULL. */
static const char *find_lack(const struct fi_info *hints)
{
	const char *fabric =
		hints->fabric_attr ? hints->fabric_attr->name : NULL;

	if (hints->addr_format == FI_SOCKADDR_IB)
		return "FI_SOCKADDR_IB: it needs IP addresses";
	if (find_suffix(domain_name(hints), "-xrc") ||
	    (hints->ep_attr &&
	     hints->ep_attr->protocol == FI_PROTO_RDMA_CM_IB_XRC))
		return "XRC";
	if (fabric &&
	    (!strncmp(fabric, "IB-", strlen("IB-")) || strstr(fabric, "iWARP")))
		return "fabric of that name: it names each after its IP subnet";
	return NULL;
}

/* To verbs, a domain's name and an address format each imply a type. */
static bool is_asked_for(const struct fi_info *info,
			 const struct fi_info *hints)
{
	bool dgram = info->ep_attr->type == FI_EP_DGRAM;
	char *domain = domain_name(hints);

	if (domain && dgram != (find_suffix(domain, DGRAM_SUFFIX) != NULL))
		return false;
	return !hints || !hints->addr_format ||
	       dgram == (hints->addr_format == FI_ADDR_IB_UD);
}

static int export_dgram(struct fi_info *info)
{
	char *name;
	int ret;

	if (asprintf(&name, "%s" DGRAM_SUFFIX, info->domain_attr->name) < 0)
		return braid_refuse(FI_ENOMEM, "no memory for an fi_info");
	free(info->domain_attr->name);
	info->domain_attr->name = name;
	info->addr_format = FI_ADDR_IB_UD;
	ret = export_address(&info->src_addr, &info->src_addrlen);
	return ret ? ret
		   : export_address(&info->dest_addr, &info->dest_addrlen);
}

/* verbs keeps these orders whether or not a program asks for them. */
static void export_msg(struct fi_info *info, const struct fi_info *hints)
{
	uint64_t order = braid_ep_type_of(info)->costly_order;

	info->tx_attr->msg_order |= order;
	info->rx_attr->msg_order |= order;
	if (hints)
		info->mode &= hints->mode;
}

static int export_list(struct fi_info **list, const struct fi_info *hints)
{
	int ret = 0;

	while (*list && !ret) {
		struct fi_info *info = *list;

		if (!is_asked_for(info, hints)) {
			*list = info->next;
			info->next = NULL;
			fi_freeinfo(info);
			continue;
		}
		if (info->ep_attr->type == FI_EP_DGRAM)
			ret = export_dgram(info);
		else
			export_msg(info, hints);
		list = &info->next;
	}
	return ret;
}

/*
 * verbs has CQ data also for hints that neither ask for it nor accept its mode,
 * and then shows that mode in rx_attr alone.
 */
static void accept_cq_data(struct fi_info *hints)
{
	if (hints->domain_attr && hints->domain_attr->cq_data_size)
		return;
	if (hints->rx_attr && hints->rx_attr->mode)
		hints->rx_attr->mode |= FI_RX_CQ_DATA;
	hints->mode |= FI_RX_CQ_DATA;
}

int braid_verbs_getinfo(uint32_t version, const char *node, const char *service,
			uint64_t flags, const struct fi_info *hints,
			struct fi_info **list)
{
	const char *lack = hints ? find_lack(hints) : NULL;
	struct fi_info *own = NULL;
	int ret;

	*list = NULL;
	if (lack)
		return braid_refuse(FI_ENODATA,
				    "braid's stand-in for verbs has no %s",
				    lack);
	ret = hints ? braid_verbs_info_import(hints, &own) : 0;
	if (ret)
		return ret;
	if (own)
		accept_cq_data(own);
	ret = braid_getinfo(version, node, service, flags, own, list);
	fi_freeinfo(own);
	if (!ret)
		ret = export_list(list, hints);
	if (!ret)
		return *list ? 0 : -FI_ENODATA;
	fi_freeinfo(*list);
	*list = NULL;
	return ret;
}
