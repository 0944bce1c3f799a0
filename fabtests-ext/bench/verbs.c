/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's floor: bare libibverbs, with every send inline
 * and signalled.
 */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "../common/pair.h"
#include "count.h"

#define WORD sizeof(uint64_t)
#define DEPTH 256
#define QKEY 0x1234

const char count_modes[] = "msg-send|msg-write|dgram-send";

static struct rdma_cm_id *id;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_ah *ah;
static struct ibv_qp *sender, *receiver;
static uint64_t *from, *to;
static struct ibv_grh *grh;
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
		.cap = { DEPTH, DEPTH, 1, 2, WORD },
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
	send_sge = receive_sge[1] = (struct ibv_sge){ 0, WORD, mr->lkey };
	receive_sge[0] =
		(struct ibv_sge){ (uintptr_t)grh, sizeof(*grh), mr->lkey };
	receive_wr = (struct ibv_recv_wr){ .sg_list = receive_sge + !datagrams,
					   .num_sge = 1 + datagrams };
	send_wr = (struct ibv_send_wr){
		.sg_list = &send_sge,
		.num_sge = 1,
		.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
		.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
	};
	if (writes)
		send_wr.wr.rdma.rkey = mr->rkey;
	if (datagrams) {
		send_wr.wr.ud.ah = ah;
		send_wr.wr.ud.remote_qpn = receiver->qp_num;
		send_wr.wr.ud.remote_qkey = QKEY;
	}
}

bool count_open(const char *mode, size_t messages, struct count_arrays *arrays)
{
	size_t size = 2 * messages * WORD + sizeof(*grh);
	union fx_sockaddr addr;

	datagrams = !strcmp(mode, "dgram-send");
	writes = !strcmp(mode, "msg-write");
	if (!datagrams && !writes && strcmp(mode, "msg-send") != 0)
		return false;

	addr = fx_sockaddr(fx_env("BRAID_ADDR"), 0);
	CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_bind_addr(id, &addr.sa));
	CHECK(id->verbs);
	pd = ibv_alloc_pd(id->verbs);
	from = calloc(1, size);
	CHECK(pd && from);
	to = from + messages;
	grh = (struct ibv_grh *)(to + messages);
	mr = ibv_reg_mr(pd, from, size,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mr);
	open_qps();
	prepare_requests();
	*arrays = (struct count_arrays){ from, to };
	return true;
}

void count_post(size_t first, size_t window)
{
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;

	for (size_t n = first; !writes && n < first + window; n++) {
		receive_sge[1].addr = (uintptr_t)&to[n];
		CHECK_OK(ibv_post_recv(receiver, &receive_wr, &bad_receive));
	}
	for (size_t n = first; n < first + window; n++) {
		send_sge.addr = (uintptr_t)&from[n];
		if (writes)
			send_wr.wr.rdma.remote_addr = (uintptr_t)&to[n];
		CHECK_OK(ibv_post_send(sender, &send_wr, &bad_send));
	}
}

static void reap(struct ibv_cq *cq, size_t left)
{
	struct ibv_wc wc[COUNT_REAP];

	while (left) {
		int count = ibv_poll_cq(cq, COUNT_REAP, wc);

		if (count <= 0) {
			CHECK_OK(count);
			count_wait();
		}
		for (int i = 0; i < count; i++)
			CHECK_OK(wc[i].status);
		left -= count;
	}
}

void count_reap(size_t window)
{
	reap(sender->send_cq, window);
	if (!writes)
		reap(receiver->recv_cq, window);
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
	CHECK_OK(ibv_dereg_mr(mr));
	CHECK_OK(ibv_dealloc_pd(pd));
	CHECK_OK(rdma_destroy_id(id));
	free(from);
}
