/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on an address vector. */
#include "api/av.h"

#include <limits.h>

#include "device/scan.h"
#include "util/resolve.h"
#include "api/import.h"

#define BLOCK_ENTRIES 256
#define MOST_CONTEXT_BITS 32

struct braid_av_entry {
	struct braid_map_node node;
	struct braid_name name;
	uint32_t inserts; /* 0: free */
	uint32_t index;
};

static_assert(sizeof(struct braid_av_entry) <= 80,
	      "an address that is never used stays cheap");

static struct braid_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct braid_av, fid);
}

static struct braid_av_entry *entry_at(const struct braid_av *av, size_t index)
{
	return &av->blocks[index / BLOCK_ENTRIES][index % BLOCK_ENTRIES];
}

const struct braid_name *braid_av_name(const struct braid_av *av,
				       fi_addr_t addr)
{
	if (addr < av->size && entry_at(av, addr)->inserts)
		return &entry_at(av, addr)->name;
	braid_warn("%#llx is not in the address vector",
		   (unsigned long long)addr);
	return NULL;
}

fi_addr_t braid_av_find(const struct braid_av *av,
			const struct braid_name *name)
{
	for (struct braid_map_node *node =
		     braid_map_find(&av->by_name, braid_name_hash(name));
	     node; node = braid_map_next(node)) {
		const struct braid_av_entry *entry =
			container_of(node, struct braid_av_entry, node);

		if (braid_name_same(&entry->name, name))
			return entry->index;
	}
	return FI_ADDR_NOTAVAIL;
}

void braid_av_attach(struct braid_av *av, struct braid_peers *peers)
{
	av->users++;
	if (av->context_bits) {
		peers->context_bits = av->context_bits;
		peers->context_scale = 1ULL << av->context_bits;
		peers->context_mask = UINT64_MAX << (64 - av->context_bits);
	}
	pthread_mutex_lock(&av->tables_lock);
	braid_list_add(&av->tables, &peers->entry);
	pthread_mutex_unlock(&av->tables_lock);
}

void braid_av_detach(struct braid_av *av, struct braid_peers *peers)
{
	pthread_mutex_lock(&av->tables_lock);
	braid_list_del(&peers->entry);
	pthread_mutex_unlock(&av->tables_lock);
	av->users--;
}

static int reach_user_ids(struct braid_av *av, size_t size)
{
	size_t had = av->user_ids ? av->size : 0;
	fi_addr_t *ids =
		reallocarray(av->user_ids, braid_max(size, 1), sizeof(*ids));

	if (!ids)
		return braid_refuse(FI_ENOMEM, "no memory for %zu user ids",
				    size);
	for (size_t i = had; i < size; i++)
		ids[i] = i;
	av->user_ids = ids;
	return 0;
}

static bool grow(struct braid_av *av)
{
	size_t count = av->size / BLOCK_ENTRIES;
	struct braid_av_entry **blocks =
		reallocarray(av->blocks, count + 1, sizeof(void *));

	if (!blocks)
		return false;
	av->blocks = blocks;
	if ((av->user_ids || av->only_user_ids) &&
	    reach_user_ids(av, av->size + BLOCK_ENTRIES))
		return false;
	blocks[count] = calloc(BLOCK_ENTRIES, sizeof(struct braid_av_entry));
	if (!blocks[count])
		return false;
	av->size += BLOCK_ENTRIES;
	return true;
}

/* A name that is there already keeps its address, and is counted. */
static int add(struct braid_av *av, const struct braid_name *name,
	       fi_addr_t *addr)
{
	struct braid_av_entry *entry;

	if (!name->qp_num &&
	    (braid_addr_is_any(&name->addr) || !braid_addr_port(&name->addr)))
		return braid_refuse(FI_EINVAL, "%s lacks a host or a port",
				    braid_addr_text(&name->addr).s);
	*addr = braid_av_find(av, name);
	if (*addr != FI_ADDR_NOTAVAIL) {
		entry_at(av, *addr)->inserts++;
		return 0;
	}
	while (av->lowest_free < av->size &&
	       entry_at(av, av->lowest_free)->inserts)
		av->lowest_free++;
	if (av->lowest_free == av->size && !grow(av))
		return braid_refuse(FI_ENOMEM,
				    "no memory for more than %zu addresses",
				    av->size);
	*addr = av->lowest_free;
	entry = entry_at(av, *addr);
	*entry = (struct braid_av_entry){ .name = *name,
					  .inserts = 1,
					  .index = (uint32_t)*addr };
	entry->name.hears = 0;
	if (av->user_ids)
		av->user_ids[*addr] =
			av->only_user_ids ? FI_ADDR_NOTAVAIL : *addr;
	braid_map_add(&av->by_name, &entry->node, braid_name_hash(name));
	av->domain->av_generation++;
	return 0;
}

static void set_user_id(struct braid_av *av, fi_addr_t addr, fi_addr_t user_id)
{
	av->user_ids[addr] = user_id;
	av->domain->av_generation++;
}

/* One call's results.  `errors` is NULL without FI_SYNC_ERR. */
struct batch {
	struct braid_av *av;
	fi_addr_t *addrs;
	int *errors;
	int added;
	bool with_ids; /* they come in `addrs` */
};

static int batch_start(struct batch *batch, struct fid_av *fid,
		       fi_addr_t *addrs, uint64_t flags, void *context)
{
	*batch = (struct batch){ av_of(fid), addrs,
				 flags & FI_SYNC_ERR ? context : NULL, 0,
				 flags & FI_AV_USER_ID };
	if (flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID))
		return braid_refuse(
			FI_EBADFLAGS,
			"an insertion takes FI_MORE, FI_SYNC_ERR and FI_AV_USER_ID only");
	if (batch->with_ids && batch->av->only_user_ids)
		return braid_refuse(
			FI_EINVAL,
			"an address vector that is opened with FI_AV_USER_ID gets ids by fi_av_set_user_id");
	if (batch->with_ids && !addrs)
		return braid_refuse(FI_EINVAL, "the user ids are NULL");
	return 0;
}

/* `status` is negative if the name could not be read. */
static void batch_add(struct batch *batch, size_t i,
		      const struct braid_name *name, int status)
{
	struct braid_av *av = batch->av;
	fi_addr_t addr = FI_ADDR_NOTAVAIL;

	if (status >= 0) {
		braid_workers_lock(&av->domain->workers);
		status = batch->with_ids && !av->user_ids
				 ? reach_user_ids(av, av->size)
				 : 0;
		if (!status)
			status = add(av, name, &addr);
		if (!status && batch->with_ids)
			set_user_id(av, addr, batch->addrs[i]);
		braid_workers_unlock(&av->domain->workers);
		braid_imports_name_strangers(av->domain);
	}
	if (batch->addrs)
		batch->addrs[i] = addr;
	if (batch->errors)
		batch->errors[i] = -status;
	batch->added += !status;
}

/* What to step over when the first name of an array is too bad to tell. */
static size_t usual_size(const struct fi_info *info)
{
	if (info->ep_attr->type == FI_EP_DGRAM)
		return BRAID_NAME_SIZE;
	return info->addr_format == FI_SOCKADDR_IN6
		       ? sizeof(struct sockaddr_in6)
		       : sizeof(struct sockaddr_in);
}

static int read_string(struct braid_name *name, const char *text)
{
	if (!braid_is_address_string(text, BRAID_ADDR_UNSIZED))
		return braid_refuse(
			FI_EINVAL,
			"\"%.120s\" is not an FI_ADDR_STR of braid's",
			text ? text : "(null)");
	return braid_name_read(name, text, BRAID_ADDR_UNSIZED);
}

/* fi_av(3) asks for pointers, but programs also pass the strings in a row. */
static int insert_strings(struct batch *batch, const void *names, size_t count)
{
	const char *next =
		count && !strncasecmp(names, "fi_sock", 7) ? names : NULL;

	for (size_t i = 0; i < count; i++) {
		const char *text =
			next ? next : ((const char *const *)names)[i];
		struct braid_name name;

		batch_add(batch, i, &name, read_string(&name, text));
		if (next)
			next += strlen(next) + 1;
	}
	return batch->added;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count,
		     fi_addr_t *addrs, uint64_t flags, void *context)
{
	size_t size = usual_size(av_of(fid)->domain->info);
	const char *next = names;
	struct batch batch;
	int ret = batch_start(&batch, fid, addrs, flags, context);

	if (ret)
		return ret;
	if ((count && !names) || count > INT_MAX)
		return braid_refuse(FI_EINVAL,
				    "the addresses are NULL or too many");
	if (braid_domain_format(batch.av->domain) == FI_ADDR_STR)
		return insert_strings(&batch, names, count);
	for (size_t i = 0; i < count; i++, next += size) {
		struct braid_name name;

		ret = braid_name_import(&name, next, BRAID_ADDR_UNSIZED);
		if (ret > 0)
			size = (size_t)ret;
		batch_add(&batch, i, &name, ret);
	}
	return batch.added;
}

static int check_zone(const struct braid_device *device,
		      const union braid_addr *addr)
{
	struct braid_error error;
	struct braid_scan scan;
	bool found = false;

	if (!braid_addr_is_link_local(addr) || !addr->in6.sin6_scope_id)
		return 0;
	if (braid_scan_one(&scan, device, &error))
		return braid_error_refuse(&error);
	for (size_t i = 0; i < scan.local_count; i++)
		found |= scan.locals[i].ifindex == addr->in6.sin6_scope_id;
	braid_scan_free(&scan);
	if (found)
		return 0;
	braid_tell("the zone of %s is no interface of device %s",
		   braid_addr_text(addr).s, device->id.name);
	return -FI_EDOMAIN;
}

/* Of a host's addresses, one of the domain's own family is preferred. */
static int resolve(const struct braid_domain *domain,
		   const struct braid_node *node, union braid_addr *addr)
{
	union braid_addr found[BRAID_RESOLVED_MAX], own = { 0 };
	const struct fi_info *info = domain->info;
	struct braid_error error;
	int count = braid_node_resolve(node, AF_UNSPEC, 0, found,
				       count_of(found), &error);

	if (count < 0)
		return braid_error_refuse(&error);
	if (info->src_addr)
		braid_addr_read(&own, info->src_addr, info->src_addrlen);
	*addr = found[0];
	while (count--)
		if (found[count].sa.sa_family == own.sa.sa_family)
			*addr = found[count];
	return check_zone(&domain->device, addr);
}

static int parse(struct braid_node *parsed, const char *node,
		 const char *service)
{
	struct braid_error error;

	if (!braid_node_parse(parsed, node, service, &error))
		return 0;
	braid_tell("%s", error.data);
	return braid_negate(error.code);
}

static int av_insertsvc(struct fid_av *fid, const char *node,
			const char *service, fi_addr_t *addr, uint64_t flags,
			void *context)
{
	struct braid_name name = { 0 };
	struct braid_node parsed;
	struct batch batch;
	int ret = batch_start(&batch, fid, addr, flags, context);

	if (ret)
		return ret;
	if (!node)
		return braid_refuse(FI_EINVAL, "the node is NULL");
	ret = parse(&parsed, node, service);
	if (!ret && !*parsed.host)
		ret = braid_refuse(FI_EINVAL, "\"%.120s\" lacks a host", node);
	if (!ret)
		ret = resolve(batch.av->domain, &parsed, &name.addr);
	if (!ret)
		ret = braid_name_read_query(&name, node);
	batch_add(&batch, 0, &name, ret);
	return batch.added;
}

static int check_range(struct braid_node first, size_t nodes, size_t services)
{
	if (services > UINT16_MAX + 1U - first.port || !first.port)
		return braid_refuse(FI_EINVAL,
				    "there are not %zu ports from %u on",
				    services, first.port);
	if (nodes > INT_MAX / services)
		return braid_refuse(FI_EINVAL, "the addresses are too many");
	if (!*first.host || !braid_node_advance(&first, nodes - 1))
		return braid_refuse(
			FI_EINVAL,
			"there are not %zu nodes from \"%s\" on: it must be an IP address, or end in a number",
			nodes, first.host);
	return 0;
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t nodes,
			const char *service, size_t services, fi_addr_t *addrs,
			uint64_t flags, void *context)
{
	struct braid_node first;
	struct batch batch;
	int ret = batch_start(&batch, fid, addrs, flags, context);

	if (ret || !nodes || !services)
		return ret;
	if ((ret = parse(&first, node, service)) ||
	    (ret = check_range(first, nodes, services)))
		return ret;
	for (size_t n = 0; n < nodes; n++) {
		struct braid_name name = { 0 };
		struct braid_node host = first;

		braid_node_advance(&host, n);
		ret = resolve(batch.av->domain, &host, &name.addr);
		for (size_t i = 0; i < services; i++) {
			braid_addr_set_port(&name.addr,
					    (uint16_t)(first.port + i));
			batch_add(&batch, n * services + i, &name, ret);
		}
	}
	return batch.added;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t addr, fi_addr_t user_id,
			  uint64_t flags)
{
	struct braid_av *av = av_of(fid);
	bool valid;

	if (flags || !av->only_user_ids)
		return braid_refuse(
			FI_EINVAL,
			"fi_av_set_user_id takes no flags, and an address vector that is opened with FI_AV_USER_ID");
	braid_workers_lock(&av->domain->workers);
	valid = braid_av_name(av, addr);
	if (valid)
		set_user_id(av, addr, user_id);
	braid_workers_unlock(&av->domain->workers);
	braid_imports_name_strangers(av->domain);
	return valid ? 0 : -FI_EINVAL;
}

static int remove_one(struct braid_av *av, fi_addr_t addr)
{
	if (!braid_av_name(av, addr))
		return -FI_EINVAL;
	if (--entry_at(av, addr)->inserts)
		return 0;
	braid_map_del(&av->by_name, &entry_at(av, addr)->node);
	av->lowest_free = braid_min(av->lowest_free, addr);
	av->domain->av_generation++;
	braid_list_for_each(pos, &av->tables)
		braid_peers_forget(container_of(pos, struct braid_peers, entry),
				   addr, entry_at(av, addr)->name);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count,
		     uint64_t flags)
{
	struct braid_av *av = av_of(fid);
	int ret = 0;

	if (flags || (count && !addrs))
		return braid_refuse(FI_EINVAL,
				    "a removal takes addresses and no flags");
	braid_workers_lock(&av->domain->workers);
	for (size_t i = 0; i < count; i++)
		if (remove_one(av, addrs[i]))
			ret = -FI_EINVAL;
	braid_workers_unlock(&av->domain->workers);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *to, size_t *len)
{
	struct braid_av *av = av_of(fid);
	const struct braid_name *name;
	int ret;

	pthread_mutex_lock(&av->domain->workers.lock);
	name = braid_av_name(av, addr);
	ret = name ? braid_name_export(name, braid_domain_format(av->domain),
				       to, len)
		   : -FI_EINVAL;
	pthread_mutex_unlock(&av->domain->workers.lock);
	return ret == -FI_ETOOSMALL ? 0 : ret;
}

static const char *av_straddr(struct fid_av *fid, const void *from, char *buf,
			      size_t *len)
{
	char uri[96] = "(not an address)", qp[24] = "";
	struct braid_name name;

	if (!len)
		return NULL;
	if (braid_name_read(&name, from, BRAID_ADDR_UNSIZED) > 0)
		braid_addr_uri(&name.addr, uri, sizeof(uri));
	if (name.qp_num)
		snprintf(qp, sizeof(qp), "?qpn=%u", name.qp_num);
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%s%s", uri, qp) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct braid_av *av = container_of(fid, struct braid_av, fid.fid);
	int ret = braid_check_unused(&av->users, "address vector");

	if (ret)
		return ret;
	for (size_t i = 0; i < av->size / BLOCK_ENTRIES; i++)
		free(av->blocks[i]);
	free(av->blocks);
	free(av->user_ids);
	braid_map_fini(&av->by_name);
	av->domain->users--;
	free(av);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(av_close, braid_no_bind, braid_no_control);

static union braid_ops_av av_ops = { .all = {
					     .size = sizeof(av_ops.all),
					     .insert = av_insert,
					     .insertsvc = av_insertsvc,
					     .insertsym = av_insertsym,
					     .remove = av_remove,
					     .lookup = av_lookup,
					     .straddr = av_straddr,
					     .set_user_id = av_set_user_id,
				     } };

int braid_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		  struct fid_av **fid, void *context)
{
	const struct fi_info *info = braid_domain_of(domain)->info;
	struct braid_av *av;

	if (!attr || (unsigned int)attr->type > FI_AV_TABLE)
		return braid_refuse(
			FI_EINVAL,
			"the AV attributes are NULL or name no type");
	if (attr->name || attr->flags & ~(FI_SYMMETRIC | FI_AV_USER_ID))
		return braid_refuse(
			FI_ENOSYS,
			"an address vector is private and synchronous");
	if (attr->flags & FI_AV_USER_ID &&
	    !((info->caps | info->domain_attr->caps) & FI_AV_USER_ID))
		return braid_refuse(
			FI_EINVAL,
			"FI_AV_USER_ID needs a domain with that capability");
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > MOST_CONTEXT_BITS)
		return braid_refuse(FI_EINVAL,
				    "rx_ctx_bits of %d is not from 0 to %d",
				    attr->rx_ctx_bits, MOST_CONTEXT_BITS);
	av = calloc(1, sizeof(*av));
	if (!av)
		return braid_refuse(FI_ENOMEM,
				    "no memory for an address vector");
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	braid_fid_init(&av->fid.fid, FI_CLASS_AV, &fid_ops, context);
	av->fid.ops = &av_ops.known;
	av->only_user_ids = attr->flags & FI_AV_USER_ID;
	av->domain = braid_domain_of(domain);
	av->domain->users++;
	av->context_bits = (unsigned int)attr->rx_ctx_bits;
	av->tables_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	braid_list_init(&av->tables);
	*fid = &av->fid;
	return 0;
}
