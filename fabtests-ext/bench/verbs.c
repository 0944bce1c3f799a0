/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's floor: bare libibverbs, with every send
 * signalled, and inline if it is short.
 */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "../common/pair.h"
#include "count.h"

#define INLINE_SIZE 220
#define DEPTH 256
#define QKEY 0x1234

static struct rdma_cm_id *id;
static struct ibv_pd *pd;
static struct ibv_mr *from_mr, *to_mr, *grh_mr;
static struct ibv_ah *ah;
static struct ibv_qp *sender, *receiver;
static struct count_plan plan;
static struct ibv_grh grh;
static size_t due[2];
static bool datagrams, writes;
static struct ibv_sge send_sge, receive_sge[2];
static struct ibv_send_wr send_wr;
static struct ibv_recv_wr receive_wr;

/* The path from the port that holds $BRAID_ADDR back to itself. */
static struct ibv_ah_attr loopback_path(const struct ibv_port_attr *port)
{
	struct ibv_ah_attr path = { .dlid = port->lid,
				    .port_num = id->port_num,
				    .is_global = 1,
				    .grh.hop_limit = 1 };
	struct ibv_gid_entry entry;

	path.grh.dgid = id->route.addr.addr.ibaddr.sgid;
	for (int i = 0; i < port->gid_tbl_len; i++) {
		if (ibv_query_gid_ex(id->verbs, id->port_num, i, &entry, 0) ||
		    entry.gid_type == IBV_GID_TYPE_ROCE_V1 ||
		    memcmp(entry.gid.raw, path.grh.dgid.raw, 16) != 0)
			continue;
		path.grh.sgid_index = i;
		return path;
	}
	FAIL("the address has no GID");
}

static struct ibv_qp *create_qp(void)
{
	struct ibv_cq *cq = ibv_create_cq(id->verbs, DEPTH, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { DEPTH, DEPTH, 1, 2, INLINE_SIZE },
		.qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC,
	};
	struct ibv_qp *qp;

	CHECK(cq);
	qp = ibv_create_qp(pd, &init);
	CHECK(qp);
	return qp;
}

static void start_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	static const struct {
		enum ibv_qp_state state;
		int rc, ud;
	} steps[] = {
		{ IBV_QPS_INIT,
		  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY },
		{ IBV_QPS_RTR,
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			  IBV_QP_MIN_RNR_TIMER,
		  0 },
		{ IBV_QPS_RTS,
		  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
		  IBV_QP_SQ_PSN },
	};

	attr.dest_qp_num = (qp == sender ? receiver : sender)->qp_num;
	for (size_t i = 0; i < FX_COUNT(steps); i++) {
		int mask = datagrams ? steps[i].ud : steps[i].rc;

		attr.qp_state = steps[i].state;
		CHECK_OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
	}
}

static void open_qps(void)
{
	struct ibv_qp_attr attr = { .port_num = id->port_num,
				    .qkey = QKEY,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
				    .min_rnr_timer = 1,
				    .timeout = 18,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };
	struct ibv_port_attr port;

	CHECK_OK(ibv_query_port(id->verbs, id->port_num, &port));
	attr.path_mtu = port.active_mtu;
	attr.ah_attr = loopback_path(&port);
	sender = create_qp();
	receiver = create_qp();
	start_qp(sender, attr);
	start_qp(receiver, attr);
	ah = ibv_create_ah(pd, &attr.ah_attr);
	CHECK(ah);
}

/* Made once, so that the floor holds no work that a program could avoid. */
static void prepare_requests(void)
{
	send_sge = (struct ibv_sge){ 0, plan.size, from_mr->lkey };
	receive_sge[1] = (struct ibv_sge){ 0, plan.size, to_mr->lkey };
	receive_sge[0] =
		(struct ibv_sge){ (uintptr_t)&grh, sizeof(grh), grh_mr->lkey };
	receive_wr = (struct ibv_recv_wr){ .sg_list = receive_sge + !datagrams,
					   .num_sge = 1 + datagrams };
	send_wr = (struct ibv_send_wr){
		.sg_list = &send_sge,
		.num_sge = 1,
		.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};
	if (plan.size <= INLINE_SIZE)
		send_wr.send_flags |= IBV_SEND_INLINE;
	if (writes)
		send_wr.wr.rdma.rkey = to_mr->rkey;
	if (datagrams) {
		send_wr.wr.ud.ah = ah;
		send_wr.wr.ud.remote_qpn = receiver->qp_num;
		send_wr.wr.ud.remote_qkey = QKEY;
	}
}

static struct ibv_mr *register_memory(void *buf, size_t len)
{
	struct ibv_mr *mr = ibv_reg_mr(
		pd, buf, len, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	CHECK(mr);
	return mr;
}

const char *count_open(const struct cell *cell, struct count_plan *new)
{
	union fx_sockaddr addr = fx_sockaddr(fx_env("BRAID_ADDR"), 0);

	datagrams = !strcmp(cell->client, "dgram");
	writes = !strcmp(cell->form, "write");
	if (!writes && strcmp(cell->form, "send") != 0)
		FAIL("there is no form %s", cell->form);
	plan = (struct count_plan){ .effect = writes ? COUNT_WRITE
						     : COUNT_MESSAGE,
				    .size = cell->number };
	count_allocate(&plan);
	*new = plan;

	CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_bind_addr(id, &addr.sa));
	CHECK(id->verbs);
	pd = ibv_alloc_pd(id->verbs);
	CHECK(pd);
	from_mr = register_memory(plan.from, BATCH_WINDOW * plan.size);
	to_mr = register_memory(plan.to, BATCH_WINDOW * plan.size);
	grh_mr = register_memory(&grh, sizeof(grh));
	open_qps();
	prepare_requests();
	return NULL;
}

void count_post(void)
{
	const uintptr_t from = (uintptr_t)plan.from, to = (uintptr_t)plan.to;
	const size_t size = plan.size, end = BATCH_WINDOW * size;
	const bool one_sided = writes;
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;

	for (size_t at = 0; !one_sided && at < end; at += size) {
		receive_sge[1].addr = to + at;
		CHECK_OK(ibv_post_recv(receiver, &receive_wr, &bad_receive));
	}
	for (size_t at = 0; at < end; at += size) {
		send_sge.addr = from + at;
		if (one_sided)
			send_wr.wr.rdma.remote_addr = to + at;
		CHECK_OK(ibv_post_send(sender, &send_wr, &bad_send));
	}
	due[COUNT_INITIATOR] = BATCH_WINDOW;
	due[COUNT_TARGET] = one_sided ? 0 : BATCH_WINDOW;
}

void count_poll(enum count_side side)
{
	struct ibv_qp *qp = side == COUNT_INITIATOR ? sender : receiver;
	struct ibv_wc wc[BATCH_WINDOW];
	int count = ibv_poll_cq(qp->send_cq, BATCH_WINDOW, wc);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++)
		CHECK_OK(wc[i].status);
	due[side] -= count;
}

bool count_pending(void)
{
	return due[COUNT_INITIATOR] || due[COUNT_TARGET];
}

/* Any program has to look at each status, so the poll has done that. */
void count_verify(void)
{
}

static void destroy_qp(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;

	CHECK_OK(ibv_destroy_qp(qp));
	CHECK_OK(ibv_destroy_cq(cq));
}

void count_close(void)
{
	destroy_qp(sender);
	destroy_qp(receiver);
	CHECK_OK(ibv_destroy_ah(ah));
	CHECK_OK(ibv_dereg_mr(from_mr));
	CHECK_OK(ibv_dereg_mr(to_mr));
	CHECK_OK(ibv_dereg_mr(grh_mr));
	CHECK_OK(ibv_dealloc_pd(pd));
	CHECK_OK(rdma_destroy_id(id));
}
