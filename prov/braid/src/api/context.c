/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens, binds, enables and closes the contexts of a scalable endpoint. */
#include "api/context.h"

#define TX_BINDINGS (FI_TRANSMIT | FI_READ | FI_WRITE)
#define RX_BINDINGS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

struct rx_context {
	struct braid_ep shell;
	struct braid_ep *ep;
	struct fi_ops_msg msg;
	struct fi_ops_tagged tagged;
};

static const char *const names[] = { "transmit", "receive" };

struct braid_ep *braid_shell_alloc(size_t size, struct braid_domain *domain,
				   const struct fi_info *info)
{
	static const struct braid_ep_ops no_ops;

	return braid_ep_alloc(size, domain, info, &no_ops);
}

int braid_pair_start(struct braid_pair *pair)
{
	struct braid_scalable *scalable = pair->scalable;
	size_t index = (size_t)(pair - scalable->pairs);
	union braid_addr addr = scalable->name;
	struct fi_info info = *scalable->info;
	struct fid_ep *fid;
	int ret;

	if (pair->ep)
		return 0;
	if (index && !braid_addr_advance(&addr, (int)index))
		return braid_refuse(FI_EADDRINUSE,
				    "there are not %zu ports from that of %s",
				    scalable->pair_count,
				    braid_addr_text(&scalable->name).s);
	if (addr.sa.sa_family) {
		info.src_addr = &addr;
		info.src_addrlen = braid_addr_size(&addr);
	}
	ret = braid_ep_open(&scalable->shell.domain->fid, &info, &fid, NULL);
	if (ret)
		return ret;
	pair->ep = braid_ep_of(fid);
	pair->ep->pair = pair;
	pair->ep->index = (unsigned int)index;
	pair->ep->sends_only = index >= scalable->counts[1];
	pair->ep->holds_data = true;
	pair->ep->lanes = scalable->shell.lanes;
	pair->ep->min_multi_recv = scalable->shell.min_multi_recv;
	pair->ep->fid.fid.fclass = FI_CLASS_TX_CTX;
	if (!index)
		scalable->name = pair->ep->ops->name(pair->ep).addr;
	return 0;
}

void braid_pair_stop(struct braid_pair *pair)
{
	if (pair->ep)
		braid_ep_fid_ops.close(&pair->ep->fid.fid);
	pair->ep = NULL;
}

static bool is_rx(const struct fid *fid)
{
	return fid->fclass == FI_CLASS_RX_CTX;
}

static struct rx_context *rx_of(struct fid *fid)
{
	return container_of(fid, struct rx_context, shell.fid.fid);
}

static struct braid_ep *ep_of(struct fid *fid)
{
	return is_rx(fid) ? rx_of(fid)->ep
			  : container_of(fid, struct braid_ep, fid.fid);
}

static struct fid_ep *inner(struct fid_ep *fid)
{
	return &rx_of(&fid->fid)->ep->fid;
}

static fi_addr_t sender(struct fid_ep *fid, fi_addr_t addr)
{
	return braid_peers_sender(&rx_of(&fid->fid)->ep->peers, addr);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
			fi_addr_t peer, void *context)
{
	return fi_recv(inner(fid), buf, len, desc, sender(fid, peer), context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov,
			 void **desc, size_t count, fi_addr_t peer,
			 void *context)
{
	return fi_recvv(inner(fid), iov, desc, count, sender(fid, peer),
			context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg,
			   uint64_t flags)
{
	struct fi_msg plain;

	if (!msg || sender(fid, msg->addr) == msg->addr)
		return fi_recvmsg(inner(fid), msg, flags);
	plain = *msg;
	plain.addr = sender(fid, msg->addr);
	return fi_recvmsg(inner(fid), &plain, flags);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len,
			   void *desc, fi_addr_t peer, uint64_t tag,
			   uint64_t ignore, void *context)
{
	return fi_trecv(inner(fid), buf, len, desc, sender(fid, peer), tag,
			ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov,
			    void **desc, size_t count, fi_addr_t peer,
			    uint64_t tag, uint64_t ignore, void *context)
{
	return fi_trecvv(inner(fid), iov, desc, count, sender(fid, peer), tag,
			 ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid,
			      const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct fi_msg_tagged plain;

	if (!msg || sender(fid, msg->addr) == msg->addr)
		return fi_trecvmsg(inner(fid), msg, flags);
	plain = *msg;
	plain.addr = sender(fid, msg->addr);
	return fi_trecvmsg(inner(fid), &plain, flags);
}

static void pass_receives_on(struct rx_context *rx)
{
	rx->msg = *rx->shell.fid.msg;
	rx->msg.recv = msg_recv;
	rx->msg.recvv = msg_recvv;
	rx->msg.recvmsg = msg_recvmsg;
	rx->tagged = *rx->shell.fid.tagged;
	rx->tagged.recv = tagged_recv;
	rx->tagged.recvv = tagged_recvv;
	rx->tagged.recvmsg = tagged_recvmsg;
	rx->shell.fid.msg = &rx->msg;
	rx->shell.fid.tagged = &rx->tagged;
	rx->shell.enabled = true;
}

/* A context takes only the flags of its own direction. */
static int bind_context(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_ep *ep = ep_of(fid);
	size_t fclass = other ? other->fclass : FI_CLASS_UNSPEC;

	if (fclass == FI_CLASS_SRX_CTX || fclass == FI_CLASS_STX_CTX)
		return braid_refuse(FI_EINVAL,
				    "a context takes no shared context");
	if (ep->av && other == &ep->av->fid.fid)
		return 0;
	if (ep->pair->enabled[is_rx(fid)] && fclass != FI_CLASS_CNTR)
		return braid_refuse(
			FI_EOPBADSTATE,
			"an enabled context takes no more bindings, but for counters");
	return braid_ep_fid_ops.bind(
		&ep->fid.fid, other,
		flags & ~(is_rx(fid) ? TX_BINDINGS : RX_BINDINGS));
}

static int enable_context(struct fid *fid)
{
	struct braid_ep *ep = ep_of(fid);
	struct braid_av *av = ep->pair->scalable->shell.av;
	int ret = av && !ep->av ? bind_context(fid, &av->fid.fid, 0) : 0;

	if (!ret)
		ret = braid_ep_check_bindings(ep,
					      is_rx(fid) ? FI_RECV : FI_SEND);
	if (!ret)
		ret = braid_ep_fid_ops.control(&ep->fid.fid, FI_ENABLE, NULL);
	if (ret || ep->pair->enabled[is_rx(fid)])
		return ret;
	ep->pair->enabled[is_rx(fid)] = true;
	if (!is_rx(fid))
		return 0;
	pass_receives_on(rx_of(fid));
	braid_ep_lock(ep);
	braid_ep_release_data(ep);
	braid_worker_unlock(ep->worker);
	return 0;
}

/* With the scalable endpoint's lock. */
static void await_closing(const struct braid_pair *pair)
{
	while (pair->closing)
		pthread_cond_wait(&pair->scalable->closed,
				  &pair->scalable->lock);
}

static int context_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct braid_scalable *scalable = ep_of(fid)->pair->scalable;
	int ret;

	pthread_mutex_lock(&scalable->lock);
	await_closing(ep_of(fid)->pair);
	ret = bind_context(fid, other, flags);
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

static int context_control(struct fid *fid, int command, void *arg)
{
	struct braid_ep *ep = ep_of(fid);
	struct braid_scalable *scalable = ep->pair->scalable;
	int ret;

	pthread_mutex_lock(&scalable->lock);
	await_closing(ep->pair);
	ret = command == FI_ENABLE
		      ? enable_context(fid)
		      : braid_ep_fid_ops.control(&ep->fid.fid, command, arg);
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

/* The last of a pair takes the endpoint along, and a new one keeps the port. */
static int context_close(struct fid *fid)
{
	struct braid_ep *ep = ep_of(fid);
	struct braid_pair *pair = ep->pair;
	struct braid_scalable *scalable = pair->scalable;
	bool rx = is_rx(fid), last;

	pthread_mutex_lock(&scalable->lock);
	await_closing(pair);
	pair->open[rx] = pair->enabled[rx] = false;
	pair->closing = true;
	last = !pair->open[!rx];
	if (last)
		pair->ep = NULL;
	pthread_mutex_unlock(&scalable->lock);

	if (last)
		braid_ep_fid_ops.close(&ep->fid.fid);
	else
		braid_ep_close_half(ep, rx ? FI_RECV : FI_SEND);

	pthread_mutex_lock(&scalable->lock);
	braid_pair_start(pair);
	pair->closing = false;
	pthread_cond_broadcast(&scalable->closed);
	pthread_mutex_unlock(&scalable->lock);
	if (rx)
		free(rx_of(fid));
	scalable->shell.users--;
	return 0;
}

static int context_open_ops(struct fid *fid, const char *name, uint64_t flags,
			    void **ops, void *context)
{
	return braid_ep_open_extension(&ep_of(fid)->fid.fid, name, flags, ops,
				       context);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = context_bind,
	.control = context_control,
	.ops_open = context_open_ops,
};

static ssize_t rx_cancel(struct fid *fid, void *context)
{
	return fi_cancel(&ep_of(fid)->fid.fid, context);
}

static int rx_getopt(struct fid *fid, int level, int name, void *to,
		     size_t *len)
{
	return fi_getopt(&ep_of(fid)->fid.fid, level, name, to, len);
}

static int rx_setopt(struct fid *fid, int level, int name, const void *from,
		     size_t len)
{
	return fi_setopt(&ep_of(fid)->fid.fid, level, name, from, len);
}

static struct fi_ops_ep rx_options = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = rx_cancel,
	.getopt = rx_getopt,
	.setopt = rx_setopt,
	.tx_ctx = braid_no_tx_ctx,
	.rx_ctx = braid_no_rx_ctx,
	.rx_size_left = braid_no_size_left,
	.tx_size_left = braid_no_size_left,
};

/* What is wanted of a context, in either direction. */
struct wish {
	bool rx;
	int index;
	uint64_t op_flags, order;
};

static int claim(struct braid_scalable *scalable, struct wish wish)
{
	uint64_t flags = wish.op_flags | (wish.rx ? FI_RECV : FI_TRANSMIT);
	struct braid_pair *pair;
	int ret;

	if (wish.index < 0 || (size_t)wish.index >= scalable->counts[wish.rx])
		return braid_refuse(
			FI_EINVAL, "%d is not one of the %zu %s contexts",
			wish.index, scalable->counts[wish.rx], names[wish.rx]);
	pair = &scalable->pairs[wish.index];
	await_closing(pair);
	if (pair->open[wish.rx])
		return braid_refuse(FI_EBUSY, "%s context %d is open already",
				    names[wish.rx], wish.index);
	if (wish.order & scalable->shell.type->costly_order &
	    ~scalable->shell.order)
		return braid_refuse(
			FI_EINVAL,
			"a context keeps no order that its scalable endpoint does not");
	ret = braid_pair_start(pair);
	if (!ret)
		ret = braid_ep_fid_ops.control(&pair->ep->fid.fid,
					       FI_SETOPSFLAG, &flags);
	if (ret)
		return ret;
	pair->open[wish.rx] = true;
	scalable->shell.users++;
	return 0;
}

static int take(struct braid_scalable *scalable, struct wish wish,
		struct braid_ep **ep)
{
	int ret;

	pthread_mutex_lock(&scalable->lock);
	ret = claim(scalable, wish);
	if (!ret)
		*ep = scalable->pairs[wish.index].ep;
	pthread_mutex_unlock(&scalable->lock);
	return ret;
}

int braid_tx_context_open(struct fid_ep *sep, int index,
			  struct fi_tx_attr *attr, struct fid_ep **fid,
			  void *context)
{
	struct braid_scalable *scalable = braid_scalable_of(&sep->fid);
	struct fi_tx_attr actual = *scalable->info->tx_attr;
	struct braid_ep *ep;
	int ret;

	if (attr)
		actual.op_flags = attr->op_flags;
	ret = take(scalable,
		   (struct wish){ false, index, actual.op_flags,
				  attr ? attr->msg_order : 0 },
		   &ep);
	if (ret)
		return ret;
	if (attr)
		*attr = actual;
	ep->fid.fid.ops = &fid_ops;
	ep->fid.fid.context = context;
	*fid = &ep->fid;
	return 0;
}

int braid_rx_context_open(struct fid_ep *sep, int index,
			  struct fi_rx_attr *attr, struct fid_ep **fid,
			  void *context)
{
	struct braid_scalable *scalable = braid_scalable_of(&sep->fid);
	struct fi_rx_attr actual = *scalable->info->rx_attr;
	struct braid_ep *shell =
		braid_shell_alloc(sizeof(struct rx_context),
				  scalable->shell.domain, scalable->info);
	int ret;

	if (!shell)
		return -FI_ENOMEM;
	if (attr)
		actual.op_flags = attr->op_flags;
	ret = take(scalable,
		   (struct wish){ true, index, actual.op_flags,
				  attr ? attr->msg_order : 0 },
		   &rx_of(&shell->fid.fid)->ep);
	if (ret) {
		free(shell);
		return ret;
	}
	if (attr)
		*attr = actual;
	braid_fid_init(&shell->fid.fid, FI_CLASS_RX_CTX, &fid_ops, context);
	shell->fid.ops = &rx_options;
	*fid = &shell->fid;
	return 0;
}
