/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Preloaded into a program, this flips one bit in each transfer of over 4 KiB,
 * as a faulty device might.  $BRAID_CORRUPT is "send", "write" or "read".
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#define VICTIM 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fi_ops_fabric inner_fabric, outer_fabric;
static struct fi_ops_domain inner_domain, outer_domain;
static struct fi_ops_msg inner_msg, outer_msg;
static struct fi_ops_rma inner_rma, outer_rma;

/* Gives an object the outer table, in which `call` is ours. */
#define INTERPOSE(table, inner, outer, call)                                   \
	do {                                                                   \
		pthread_mutex_lock(&lock);                                     \
		if ((outer).call != corrupt_##call) {                          \
			if (!(inner).size)                                     \
				(inner) = (outer) = *(table);                  \
			(outer).call = corrupt_##call;                         \
		}                                                              \
		pthread_mutex_unlock(&lock);                                   \
		(table) = &(outer);                                            \
	} while (0)

static bool is_due(const char *kind, size_t len)
{
	const char *wanted = getenv("BRAID_CORRUPT");

	return wanted && !strcmp(wanted, kind) && len > VICTIM;
}

static ssize_t corrupt_send(struct fid_ep *ep, const void *buf, size_t len,
			    void *desc, fi_addr_t to, void *context)
{
	if (is_due("send", len))
		((char *)buf)[VICTIM] ^= 1;
	return inner_msg.send(ep, buf, len, desc, to, context);
}

static ssize_t corrupt_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg,
				uint64_t flags)
{
	if (is_due("write", msg->msg_iov->iov_len))
		((char *)msg->msg_iov->iov_base)[VICTIM] ^= 1;
	return inner_rma.writemsg(ep, msg, flags);
}

/* The source is out of reach, so a read loses its last byte instead. */
static ssize_t corrupt_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg,
			       uint64_t flags)
{
	struct fi_rma_iov remote = *msg->rma_iov;
	struct iovec local = *msg->msg_iov;
	struct fi_msg_rma cut = *msg;

	if (is_due("read", local.iov_len))
		remote.len = --local.iov_len;
	cut.msg_iov = &local;
	cut.rma_iov = &remote;
	return inner_rma.readmsg(ep, &cut, flags);
}

/* Each step is a process with one kind of endpoint, so one table serves. */
static int corrupt_endpoint(struct fid_domain *domain, struct fi_info *info,
			    struct fid_ep **ep, void *context)
{
	int ret = inner_domain.endpoint(domain, info, ep, context);

	if (ret)
		return ret;
	INTERPOSE((*ep)->msg, inner_msg, outer_msg, send);
	INTERPOSE((*ep)->rma, inner_rma, outer_rma, writemsg);
	INTERPOSE((*ep)->rma, inner_rma, outer_rma, readmsg);
	return 0;
}

static int corrupt_domain(struct fid_fabric *fabric, struct fi_info *info,
			  struct fid_domain **domain, void *context)
{
	int ret = inner_fabric.domain(fabric, info, domain, context);

	if (!ret)
		INTERPOSE((*domain)->ops, inner_domain, outer_domain, endpoint);
	return ret;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric,
	      void *context)
{
	int (*real)(struct fi_fabric_attr *, struct fid_fabric **, void *) =
		dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1");
	int ret = real(attr, fabric, context);

	if (!ret)
		INTERPOSE((*fabric)->ops, inner_fabric, outer_fabric, domain);
	return ret;
}
