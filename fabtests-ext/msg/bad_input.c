/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wrong calls on MSG objects get the manual's error, a log line, and no harm.
 */
#include "../common/transfer.h"

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static union fx_sockaddr prepare(void)
{
	const struct fx_config plain = { 0 };
	union fx_sockaddr to;

	fx_need_braid();
	fx_pair_prepare(&pair, &plain, &plain);
	to = fx_sockaddr(b->config.addr, fx_listen(b, b->config.addr));
	a->ep = fx_endpoint(a, a->info);
	return to;
}

static void open_pair(void)
{
	fx_need_braid();
	fx_pair_open(&pair, &(struct fx_config){ 0 });
}

static void still_works(void)
{
	fx_checked_exchange(a, 100);
	fx_expect_quiet(a);
	fx_pair_close(&pair);
}

static void still_connects(const union fx_sockaddr *to)
{
	CHECK_OK(fi_connect(a->ep, to, NULL, 0));
	fx_accept(b, fx_expect_event(b, FI_CONNREQ).info);
	still_works();
}

static void addresses(void)
{
	union fx_sockaddr to = prepare(), local = to;
	struct fi_info *info = fi_dupinfo(a->info);
	struct fid_pep *pep;
	struct fid_ep *ep;

	local.sa.sa_family = AF_UNIX;
	CHECK_REFUSED(fi_connect(a->ep, NULL, NULL, 0), -FI_EINVAL);
	CHECK_REFUSED(fi_connect(a->ep, &local, NULL, 0), -FI_EINVAL);
	CHECK_REFUSED(fi_setname(&a->ep->fid, NULL, sizeof(to)), -FI_EINVAL);
	CHECK_REFUSED(fi_setname(&a->ep->fid, &to, 4), -FI_EINVAL);
	CHECK_REFUSED(fi_setname(&a->ep->fid, &local, sizeof(local)),
		      -FI_EINVAL);

	CHECK(info);
	info->src_addrlen = 4;
	CHECK_REFUSED(fi_endpoint(a->domain, info, &ep, NULL), -FI_EINVAL);
	CHECK_REFUSED(fi_passive_ep(a->fabric, info, &pep, NULL), -FI_EINVAL);
	fi_freeinfo(info);
	still_connects(&to);
}

static void oversized_cm_data(void)
{
	union fx_sockaddr to = prepare();
	size_t size, len = sizeof(size);
	struct fi_info *request;

	CHECK_OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE,
			   &size, &len));
	CHECK_REFUSED(fi_connect(a->ep, &to, a->buf, size + 1), -FI_EINVAL);
	CHECK_OK(fi_connect(a->ep, &to, NULL, 0));
	request = fx_expect_event(b, FI_CONNREQ).info;
	CHECK_REFUSED(fi_reject(b->pep, request->handle, b->buf, size + 1),
		      -FI_EINVAL);
	fx_adopt(b, request);
	CHECK_REFUSED(fi_accept(b->ep, b->buf, size + 1), -FI_EINVAL);
	CHECK_OK(fi_accept(b->ep, NULL, 0));
	fx_expect_event(b, FI_CONNECTED);
	fx_expect_event(a, FI_CONNECTED);
	still_works();
}

static void oversized_transfers(void)
{
	size_t inject, huge;

	open_pair();
	inject = a->info->tx_attr->inject_size + 1;
	huge = a->info->ep_attr->max_msg_size + 1;
	CHECK_REFUSED(fi_inject(a->ep, a->buf, inject, 0), -FI_EMSGSIZE);
	CHECK_REFUSED(fi_inject_write(a->ep, a->buf, inject, 0, a->peer_buf,
				      a->peer_key),
		      -FI_EMSGSIZE);
	CHECK_REFUSED(fx_try(a, &(struct fx_request){ .op = FX_SEND,
						      .len = inject,
						      .flags = FI_INJECT }),
		      -FI_EMSGSIZE);
	CHECK_REFUSED(fi_send(a->ep, a->buf, huge, a->desc, 0, NULL),
		      -FI_EMSGSIZE);
	for (enum fx_op op = FX_WRITE; op <= FX_READ; op++)
		CHECK_REFUSED(fx_try(a, &(struct fx_request){ .op = op,
							      .len = huge }),
			      -FI_EMSGSIZE);
	still_works();
}

static void too_many_iovs(void)
{
	struct fi_rma_iov remote[16];
	struct iovec iov[16];
	void *desc[16];
	struct fi_msg_rma msg = {
		.msg_iov = iov, .desc = desc, .iov_count = 1, .rma_iov = remote
	};
	size_t count;

	open_pair();
	count = a->info->tx_attr->iov_limit + 1;
	msg.rma_iov_count = a->info->tx_attr->rma_iov_limit + 1;
	CHECK(count <= FX_COUNT(iov) && msg.rma_iov_count <= FX_COUNT(remote));
	for (size_t i = 0; i < FX_COUNT(iov); i++) {
		iov[i] = (struct iovec){ a->buf + i, 1 };
		desc[i] = a->desc;
		remote[i] = (struct fi_rma_iov){ a->peer_buf, 1, a->peer_key };
	}
	CHECK_REFUSED(fi_sendv(a->ep, iov, desc, count, 0, NULL), -FI_EINVAL);
	CHECK_REFUSED(fi_recvv(a->ep, iov, desc, count, 0, NULL), -FI_EINVAL);
	CHECK_REFUSED(fi_writev(a->ep, iov, desc, count, 0, a->peer_buf,
				a->peer_key, NULL),
		      -FI_EINVAL);
	CHECK_REFUSED(fi_readv(a->ep, iov, desc, count, 0, a->peer_buf,
			       a->peer_key, NULL),
		      -FI_EINVAL);
	CHECK_REFUSED(fi_writemsg(a->ep, &msg, 0), -FI_EINVAL);
	still_works();
}

static void before_connection(void)
{
	union fx_sockaddr to = prepare();

	CHECK_REFUSED(fi_inject(a->ep, "", 1, 0), -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_send(a->ep, a->buf, 1, a->desc, 0, NULL),
		      -FI_EOPBADSTATE);
	CHECK_REFUSED(fx_try(a, &(struct fx_request){ .op = FX_READ }),
		      -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_accept(a->ep, NULL, 0), -FI_EOPBADSTATE);
	still_connects(&to);
}

static void after_connection(void)
{
	union fx_sockaddr to;
	size_t len = sizeof(to), lanes = 1;

	open_pair();
	CHECK_OK(fi_getpeer(a->ep, &to, &len));
	CHECK_REFUSED(fi_connect(a->ep, &to, NULL, 0), -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_accept(b->ep, NULL, 0), -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_setname(&a->ep->fid, &to, len), -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_ep_bind(a->ep, &a->tx_cq->fid, FI_RECV),
		      -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT,
				FI_OPT_BRAID_LANES, &lanes, sizeof(lanes)),
		      -FI_EOPBADSTATE);
	still_works();
}

static void missing_bindings(void)
{
	union fx_sockaddr to = prepare();
	struct fid_pep *pep;
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(a->domain, a->info, &ep, NULL));
	CHECK_REFUSED(fi_recv(ep, a->buf, 1, a->desc, 0, NULL),
		      -FI_EOPBADSTATE);
	CHECK_OK(fi_ep_bind(ep, &a->eq->fid, 0));
	CHECK_REFUSED(fi_enable(ep), -FI_ENOCQ);
	CHECK_OK(fi_close(&ep->fid));

	CHECK_OK(fi_endpoint(a->domain, a->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &a->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_REFUSED(fi_connect(ep, &to, NULL, 0), -FI_ENOEQ);
	CHECK_OK(fi_close(&ep->fid));

	CHECK_OK(fi_passive_ep(a->fabric, a->info, &pep, NULL));
	CHECK_REFUSED(fi_listen(pep), -FI_ENOEQ);
	CHECK_OK(fi_close(&pep->fid));
	still_connects(&to);
}

static void closing_objects_in_use(void)
{
	open_pair();
	CHECK_REFUSED(fi_close(&a->tx_cq->fid), -FI_EBUSY);
	CHECK_REFUSED(fi_close(&a->eq->fid), -FI_EBUSY);
	CHECK_REFUSED(fi_close(&a->domain->fid), -FI_EBUSY);
	CHECK_REFUSED(fi_close(&a->fabric->fid), -FI_EBUSY);
	still_works();
}

static void unknown_options(void)
{
	union fx_sockaddr to = prepare();
	size_t lanes[] = { 0, FI_BRAID_MAX_LANES + 1 }, len = sizeof(size_t);
	void *ops;

	for (size_t i = 0; i < FX_COUNT(lanes); i++)
		CHECK_REFUSED(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT,
					FI_OPT_BRAID_LANES, &lanes[i], len),
			      -FI_EINVAL);
	CHECK_EQ(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, 9999, lanes, &len),
		 -FI_ENOPROTOOPT);
	CHECK_EQ(fi_open_ops(&a->ep->fid, "unknown", 0, &ops, NULL),
		 -FI_ENOSYS);
	CHECK_EQ(fi_open_ops(&a->domain->fid, "unknown", 0, &ops, NULL),
		 -FI_ENOSYS);
	still_connects(&to);
}

static const struct fx_case cases[] = {
	FX_CASE(addresses),	      FX_CASE(oversized_cm_data),
	FX_CASE(oversized_transfers), FX_CASE(too_many_iovs),
	FX_CASE(before_connection),   FX_CASE(after_connection),
	FX_CASE(missing_bindings),    FX_CASE(closing_objects_in_use),
	FX_CASE(unknown_options),
};

FX_MAIN(cases)
