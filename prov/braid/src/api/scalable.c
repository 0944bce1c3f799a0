/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls on a scalable endpoint itself, and the search for its ports. */
#include "api/scalable.h"

#include "api/context.h"

#define MOST_SEARCHES 64

static void stop_pairs(struct braid_scalable *scalable)
{
	for (size_t i = 0; i < scalable->pair_count; i++)
		braid_pair_stop(&scalable->pairs[i]);
}

/* Port 0 gives a free port, but those that follow it may be taken. */
static int start_pairs(struct braid_scalable *scalable,
		       const union braid_addr *source)
{
	int searches = braid_addr_port(source) ? 1 : MOST_SEARCHES, ret;

	do {
		stop_pairs(scalable);
		scalable->name = *source;
		ret = 0;
		for (size_t i = 0; i < scalable->pair_count && !ret; i++)
			ret = braid_pair_start(&scalable->pairs[i]);
	} while (ret == -FI_EADDRINUSE && --searches);
	if (ret == -FI_EADDRINUSE)
		braid_warn(
			"a scalable endpoint needs a port for each of its %zu contexts, in a row",
			scalable->pair_count);
	if (ret)
		stop_pairs(scalable);
	return ret;
}

static int scalable_close(struct fid *fid)
{
	struct braid_scalable *scalable = braid_scalable_of(fid);
	int ret =
		braid_check_unused(&scalable->shell.users, "scalable endpoint");

	if (ret)
		return ret;
	stop_pairs(scalable);
	if (scalable->shell.av)
		scalable->shell.av->users--;
	scalable->shell.domain->cuda_bans -= scalable->shell.forbids_cuda;
	scalable->shell.domain->users--;
	fi_freeinfo(scalable->info);
	free(scalable);
	return 0;
}

static int bind_av(struct braid_ep *shell, struct fid *other)
{
	struct braid_av *av;

	if (!other || other->fclass != FI_CLASS_AV || shell->av)
		return braid_refuse(
			FI_EINVAL,
			"a scalable endpoint binds one address vector, and its contexts the rest");
	av = container_of(other, struct braid_av, fid.fid);
	if (av->domain != shell->domain)
		return braid_refuse(
			FI_EDOMAIN,
			"the address vector is of another domain than the endpoint");
	shell->av = av;
	av->users++;
	return 0;
}

static int scalable_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_scalable *scalable = braid_scalable_of(fid);
	int ret;

	pthread_mutex_lock(&scalable->lock);
	ret = bind_av(&scalable->shell, other);
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

/* Each context is enabled by itself, before this or after it. */
static int scalable_control(struct fid *fid, int command, void *arg)
{
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	braid_scalable_of(fid)->shell.enabled = true;
	return 0;
}

static int scalable_setname(struct fid *fid, void *from, size_t len)
{
	struct braid_scalable *scalable = braid_scalable_of(fid);
	union braid_addr addr;
	int ret = braid_addr_read(&addr, from, len);

	if (ret)
		return ret;
	pthread_mutex_lock(&scalable->lock);
	ret = scalable->shell.users || scalable->shell.enabled
		      ? braid_refuse(
				FI_EOPBADSTATE,
				"a scalable endpoint that is enabled, or has contexts, keeps its address")
		      : start_pairs(scalable, &addr);
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

static int scalable_getname(struct fid *fid, void *to, size_t *len)
{
	const struct braid_scalable *scalable = braid_scalable_of(fid);

	return braid_addr_export_as(&scalable->name,
				    braid_domain_format(scalable->shell.domain),
				    to, len);
}

static ssize_t scalable_cancel(struct fid *fid, void *context)
{
	return braid_refuse(FI_EINVAL,
			    "a receive is cancelled on its receive context");
}

static int scalable_getopt(struct fid *fid, int level, int name, void *to,
			   size_t *len)
{
	return braid_ep_options.getopt(fid, level, name, to, len);
}

/* The shell keeps the options for the endpoints that are made anew. */
static int scalable_setopt(struct fid *fid, int level, int name,
			   const void *from, size_t len)
{
	struct braid_scalable *scalable = braid_scalable_of(fid);
	int ret = 0;

	pthread_mutex_lock(&scalable->lock);
	for (size_t i = 0; i < scalable->pair_count && !ret; i++)
		if (scalable->pairs[i].ep)
			ret = fi_setopt(&scalable->pairs[i].ep->fid.fid, level,
					name, from, len);
	if (!ret)
		ret = braid_ep_options.setopt(fid, level, name, from, len);
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(scalable_close, scalable_bind, scalable_control);

static struct fi_ops_ep options = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = scalable_cancel,
	.getopt = scalable_getopt,
	.setopt = scalable_setopt,
	.tx_ctx = braid_tx_context_open,
	.rx_ctx = braid_rx_context_open,
	.rx_size_left = braid_no_size_left,
	.tx_size_left = braid_no_size_left,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = scalable_setname,
	.getname = scalable_getname,
	.getpeer = braid_no_getpeer,
	.connect = braid_no_connect,
	.listen = braid_no_listen,
	.accept = braid_no_accept,
	.reject = braid_no_reject,
	.shutdown = braid_no_shutdown,
};

static int check(const struct fi_info *info)
{
	const struct braid_ep_type *type = braid_ep_type_of(info);

	if (!type || !info->tx_attr || !info->rx_attr)
		return braid_refuse(
			FI_EINVAL,
			"the info lacks attributes, or its endpoint type is not offered");
	if (!type->contexts)
		return braid_refuse(FI_ENOSYS,
				    "there are no scalable %s endpoints",
				    type->name);
	if (braid_max(info->ep_attr->tx_ctx_cnt, info->ep_attr->rx_ctx_cnt) >
	    type->contexts)
		return braid_refuse(
			FI_EINVAL,
			"a scalable endpoint has up to %zu contexts of each kind, and none is shared",
			type->contexts);
	return 0;
}

static int start(struct braid_scalable *scalable, const struct fi_info *info)
{
	union braid_addr source, dest;
	int ret = braid_info_addresses(info, &source, &dest);

	if (ret)
		return ret;
	scalable->info = fi_dupinfo(info);
	if (!scalable->info)
		return braid_refuse(FI_ENOMEM,
				    "no memory for the endpoint's attributes");
	scalable->counts[0] = braid_max(info->ep_attr->tx_ctx_cnt, 1);
	scalable->counts[1] = braid_max(info->ep_attr->rx_ctx_cnt, 1);
	scalable->pair_count =
		braid_max(scalable->counts[0], scalable->counts[1]);
	for (size_t i = 0; i < scalable->pair_count; i++)
		scalable->pairs[i].scalable = scalable;
	ret = start_pairs(scalable, &source);
	if (!ret)
		scalable->shell.max_size = scalable->pairs->ep->max_size;
	return ret;
}

int braid_scalable_open(struct fid_domain *domain, struct fi_info *info,
			struct fid_ep **fid, void *context)
{
	struct braid_scalable *scalable;
	struct braid_ep *shell;
	int ret = check(info);

	if (ret)
		return ret;
	shell = braid_shell_alloc(sizeof(*scalable) +
					  braid_ep_type_of(info)->contexts *
						  sizeof(*scalable->pairs),
				  braid_domain_of(domain), info);
	if (!shell)
		return -FI_ENOMEM;
	shell->domain->users++;
	scalable = braid_scalable_of(&shell->fid.fid);
	scalable->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	scalable->closed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	ret = start(scalable, info);
	if (ret) {
		scalable_close(&shell->fid.fid);
		return ret;
	}
	braid_fid_init(&shell->fid.fid, FI_CLASS_SEP, &fid_ops, context);
	shell->fid.ops = &options;
	shell->fid.cm = &cm_ops;
	braid_info(
		"a scalable endpoint at %s has %zu transmit and %zu receive contexts",
		braid_addr_text(&scalable->name).s, scalable->counts[0],
		scalable->counts[1]);
	*fid = &shell->fid;
	return 0;
}
