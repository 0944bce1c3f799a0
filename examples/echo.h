/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the echo server and its client share: hints, and one connection. */
#ifndef ECHO_H
#define ECHO_H

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define ECHO_VERSION FI_VERSION(1, 17)
#define ECHO_SIZE 256

#define must(call) echo_check(call, #call)

struct link {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_mr *mr;
	struct {
		char in[ECHO_SIZE], out[ECHO_SIZE];
	} buffer;
};

static inline void echo_check(ssize_t ret, const char *call)
{
	if (ret < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-ret));
}

static inline struct fi_info *echo_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		errx(1, "out of memory");
	hints->caps = FI_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("braid");
	return hints;
}

static inline ssize_t link_receive(struct link *link)
{
	return fi_recv(link->ep, link->buffer.in, ECHO_SIZE,
		       fi_mr_desc(link->mr), 0, NULL);
}

static inline ssize_t link_send(struct link *link, size_t len)
{
	return fi_send(link->ep, link->buffer.out, len, fi_mr_desc(link->mr), 0,
		       NULL);
}

/* The buffer, the CQ and the endpoint all belong to the domain's device. */
static inline void link_open(struct link *link, struct fid_domain *domain,
			     struct fi_info *info, struct fid_eq *eq)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_MSG,
				   .wait_obj = FI_WAIT_FD };

	must(fi_mr_reg(domain, &link->buffer, sizeof(link->buffer),
		       FI_SEND | FI_RECV, 0, 0, 0, &link->mr, NULL));
	must(fi_cq_open(domain, &attr, &link->cq, NULL));
	must(fi_endpoint(domain, info, &link->ep, link));
	must(fi_ep_bind(link->ep, &eq->fid, 0));
	must(fi_ep_bind(link->ep, &link->cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_enable(link->ep));
	must(link_receive(link));
}

static inline void link_close(struct link *link)
{
	must(fi_close(&link->ep->fid));
	must(fi_close(&link->cq->fid));
	must(fi_close(&link->mr->fid));
}

#endif
