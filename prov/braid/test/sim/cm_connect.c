/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * rdma_cm's handshakes, with the events that the kernel gives: REQ, REP, RTU,
 * REJ, DREQ and DREP on InfiniBand and RoCE, SIDR for UD, and iWARP's.
 */
#include "cm.h"

/* Room for private data, to which it is padded except on iWARP. */
enum {
	REQ_ROOM = 56,
	REP_ROOM = 196,
	REJ_ROOM = 148,
	SIDR_REQ_ROOM = 180,
	SIDR_REP_ROOM = 136,
};

/* The status of a refusal. */
enum {
	SIDR_UNSUPPORTED = 1,
	SIDR_REJECT = 2,
	REJ_TIMEOUT = 4,
	REJ_NO_LISTENER = 8,
	REJ_STALE = 10,
	REJ_CONSUMER = 28,
};

static bool is_sidr(const struct sim_id *id)
{
	return id->ibv.ps == RDMA_PS_UDP;
}

static void expect_nothing(struct sim_id *id)
{
	if (id && id->state != SIM_OVER) {
		id->give_up = sim_now() + sim.faults.retry_us;
		if (!braid_list_linked(&id->timed))
			braid_list_add(&sim_timed_ids, &id->timed);
	}
	sim.stirred = true;
}

static void maybe_fail_qp(const struct sim_id *from)
{
	const struct sim_id *id = sim.faults.fails_sender ? from : from->peer;
	struct sim_qp *qp = id ? sim_find_qp(id->mine.qp_num) : NULL;

	if (sim.faults.cm_until_failure && !--sim.faults.cm_until_failure && qp)
		sim_qp_fail(qp);
}

/* The CM does not follow a QP to its alternate path. */
static bool arrives(const struct sim_id *from)
{
	struct sim_faults *faults = &sim.faults;

	maybe_fail_qp(from);
	if (!sim_port_works(from->port) || !sim_port_works(from->target))
		return false;
	if (faults->cm_skip) {
		faults->cm_skip--;
		return true;
	}
	if (!faults->cm_lose)
		return true;
	faults->cm_lose--;
	return false;
}

static void attach_data(struct sim_cm_event *event, const void *data,
			uint8_t len, uint8_t room)
{
	struct rdma_conn_param *param = &event->ibv.param.conn;

	if (data)
		memcpy(event->data, data, len);
	sim_expose(SIM_CM_DATA, event->data, len);
	param->private_data_len = sim.profile->iwarp ? len : room;
	param->private_data = param->private_data_len ? event->data : NULL;
}

/* Passes what `from` has asked for to its peer, as the peer sees it. */
static struct sim_cm_event *offer(struct sim_id *from,
				  enum rdma_cm_event_type type,
				  const struct rdma_conn_param *param,
				  uint8_t room)
{
	struct sim_cm_event *event = sim_cm_raise(from->peer, type, 0);
	struct rdma_conn_param *seen = &from->peer->theirs;

	*seen = *param;
	seen->responder_resources = param->initiator_depth;
	seen->initiator_depth = param->responder_resources;
	from->peer->peer_psn = from->psn;
	from->peer->peer_ece = from->ece;
	if (!is_sidr(from))
		event->ibv.param.conn = *seen;
	attach_data(event, param->private_data, param->private_data_len, room);
	return event;
}

static void part(struct sim_id *id)
{
	if (id->peer)
		id->peer->peer = NULL;
	id->peer = NULL;
}

static void end(struct sim_id *id)
{
	id->state = SIM_OVER;
	id->give_up = 0;
	part(id);
}

static void hear_refusal(struct sim_id *id, int reason, const void *data,
			 uint8_t len)
{
	enum rdma_cm_event_type type = RDMA_CM_EVENT_REJECTED;
	uint8_t room = REJ_ROOM;

	if (is_sidr(id)) {
		type = RDMA_CM_EVENT_UNREACHABLE;
		reason = reason == REJ_NO_LISTENER ? SIDR_UNSUPPORTED
						   : SIDR_REJECT;
		room = SIDR_REP_ROOM;
	} else if (sim.profile->iwarp) {
		reason = -ECONNREFUSED;
	}
	attach_data(sim_cm_raise(id, type, reason), data, len, room);
	end(id);
}

static void refuse(struct sim_id *id, int reason, const void *data, uint8_t len)
{
	struct sim_id *peer = id->peer;

	end(id);
	if (!peer || (is_sidr(id) && !id->passive))
		return;
	if (sim.profile->iwarp && !id->passive)
		return; /* the other side finds out when it accepts */
	if (arrives(id))
		hear_refusal(peer, reason, data, len);
	else if (peer->state == SIM_REQ_SENT || peer->state == SIM_REP_SENT)
		expect_nothing(peer);
}

static int check_param(const struct sim_id *id,
		       const struct rdma_conn_param *param, uint8_t room)
{
	const struct sim_qp *qp = sim_find_qp(param->qp_num);
	int depth = sim.profile->max_rd_atom;

	if (!sim.profile->iwarp && param->private_data_len > room)
		return EINVAL;
	if (is_sidr(id))
		return sim.profile->iwarp ? ENOSYS : 0;
	SIM_REQUIRE(!qp || sim_device(qp->ibv.context) == id->port->device,
		    "a QP is connected through an id of another device");
	return !qp || param->responder_resources > depth ||
			       param->initiator_depth > depth
		       ? EINVAL
		       : 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	uint8_t room = is_sidr(own) ? SIDR_REQ_ROOM : REQ_ROOM;
	bool listens;
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__) ||
	    sim_cm_result(own->state == SIM_ROUTE_RESOLVED
				  ? check_param(own, conn_param, room)
				  : EINVAL))
		return -1;
	if (!is_sidr(own))
		sim_find_qp(conn_param->qp_num)->has_called = true;
	own->mine = *conn_param;
	own->state = SIM_REQ_SENT;
	if (!arrives(own)) {
		expect_nothing(own);
		return 0;
	}
	if (sim.faults.stale_calls) {
		sim.faults.stale_calls--;
		hear_refusal(own, REJ_STALE, NULL, 0);
		return 0;
	}
	own->peer = sim_cm_spawn(own, &listens);
	if (!own->peer) {
		/* A request beyond the backlog is dropped with no answer. */
		if (listens)
			expect_nothing(own);
		else
			hear_refusal(own, REJ_NO_LISTENER, NULL, 0);
		return 0;
	}
	own->peer->peer = own;
	own->peer->state = SIM_REQ_RCVD;
	offer(own, RDMA_CM_EVENT_CONNECT_REQUEST, conn_param, room);
	return 0;
}

struct ibv_ah_attr sim_cm_vector(const struct sim_id *id)
{
	struct ibv_ah_attr attr = { .dlid = id->target->lid,
				    .port_num = id->port->num,
				    .is_global = sim_roce() };
	struct ibv_gid_entry entry;

	for (uint8_t i = 0; attr.is_global && i < SIM_GIDS; i++)
		if (sim_gid(id->port, i, &entry) &&
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    !memcmp(entry.gid.raw, id->path.sgid.raw, 16))
			attr.grh = (struct ibv_global_route){
				.dgid = id->path.dgid,
				.sgid_index = i,
				.hop_limit = id->path.hop_limit,
				.traffic_class = id->path.traffic_class,
			};
	return attr;
}

static void answer_sidr(struct sim_id *id, const struct rdma_conn_param *param)
{
	struct sim_id *caller = id->peer;
	struct sim_cm_event *event =
		offer(id, RDMA_CM_EVENT_ESTABLISHED, param, SIDR_REP_ROOM);

	event->ibv.param.ud.ah_attr = sim_cm_vector(caller);
	event->ibv.param.ud.qp_num = param->qp_num;
	event->ibv.param.ud.qkey = RDMA_UDP_QKEY;
	end(caller);
}

static void start_iwarp_qp(struct sim_id *id)
{
	struct sim_qp *qp = sim_find_qp(id->mine.qp_num);

	id->state = SIM_ESTABLISHED;
	if (!qp || qp->attr.qp_state == IBV_QPS_ERR)
		return;
	qp->attr.qp_state = IBV_QPS_RTS;
	qp->attr.port_num = id->port->num;
	qp->attr.dest_qp_num = id->theirs.qp_num;
	qp->attr.timeout = id->ack_timeout;
	qp->attr.max_rd_atomic = id->mine.initiator_depth;
	qp->attr.max_dest_rd_atomic = id->mine.responder_resources;
	qp->attr.qp_access_flags =
		IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	qp->target = id->target;
	qp->muted = id->passive;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__) ||
	    sim_cm_result(own->state == SIM_REQ_RCVD
				  ? check_param(own, conn_param,
						is_sidr(own) ? SIDR_REP_ROOM
							     : REP_ROOM)
				  : EINVAL))
		return -1;
	/* If Linux handles that call late, it ends the connection as stale. */
	SIM_REQUIRE(is_sidr(own) ||
			    !sim_find_qp(conn_param->qp_num)->has_called,
		    "a QP accepts after it has called");
	own->mine = *conn_param;
	own->state = is_sidr(own) ? SIM_OVER : SIM_REP_SENT;
	if (!own->peer || !arrives(own)) {
		expect_nothing(own);
		expect_nothing(own->peer);
		part(own);
	} else if (is_sidr(own)) {
		answer_sidr(own, conn_param);
	} else if (sim.profile->iwarp) {
		sim_cm_raise(own, RDMA_CM_EVENT_ESTABLISHED, 0);
		offer(own, RDMA_CM_EVENT_ESTABLISHED, conn_param, REP_ROOM);
		start_iwarp_qp(own);
		start_iwarp_qp(own->peer);
	} else {
		own->peer->state = SIM_REP_RCVD;
		offer(own, RDMA_CM_EVENT_CONNECT_RESPONSE, conn_param,
		      REP_ROOM);
	}
	return 0;
}

int rdma_establish(struct rdma_cm_id *id)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__))
		return -1;
	if (own->state != SIM_REP_RCVD)
		return sim_cm_result(EINVAL);
	own->state = SIM_ESTABLISHED;
	if (own->peer && arrives(own)) {
		own->peer->state = SIM_ESTABLISHED;
		sim_cm_raise(own->peer, RDMA_CM_EVENT_ESTABLISHED, 0);
	} else {
		expect_nothing(own->peer);
	}
	return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data,
		uint8_t private_data_len)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if ((own->state != SIM_REQ_RCVD && own->state != SIM_REP_RCVD) ||
	    (!sim.profile->iwarp &&
	     private_data_len > (is_sidr(own) ? SIDR_REP_ROOM : REJ_ROOM)))
		return sim_cm_result(EINVAL);
	refuse(own, REJ_CONSUMER, private_data, private_data_len);
	return 0;
}

/* Only on iWARP does the QP go down with its connection. */
static void disconnected(struct sim_id *id, int status)
{
	struct sim_qp *qp = sim_find_qp(id->mine.qp_num);

	sim_cm_raise(id, RDMA_CM_EVENT_DISCONNECTED, status);
	if (sim.errs_after_disconnect)
		sim_cm_raise(id, RDMA_CM_EVENT_CONNECT_ERROR, -ETIMEDOUT);
	if (!sim.profile->iwarp)
		sim_cm_raise(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	else if (qp)
		sim_qp_fail(qp);
	end(id);
}

static void send_dreq(struct sim_id *id)
{
	struct sim_id *peer = id->peer;

	id->state = SIM_DREQ_SENT;
	if (!peer || !arrives(id)) {
		expect_nothing(id);
	} else if (sim.profile->iwarp || peer->state == SIM_DREQ_SENT) {
		disconnected(peer, 0);
		disconnected(id, 0);
	} else {
		peer->state = SIM_DREQ_RCVD;
		peer->give_up = 0;
		sim_cm_raise(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

static void send_drep(struct sim_id *id)
{
	if (id->peer && arrives(id))
		disconnected(id->peer, 0);
	else
		expect_nothing(id->peer);
	end(id);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if (own->state < SIM_REQ_SENT || own->state == SIM_REMOVED)
		return sim_cm_result(EINVAL);
	if (own->state == SIM_ESTABLISHED)
		send_dreq(own);
	else if (own->state == SIM_DREQ_RCVD)
		send_drep(own);
	return 0;
}

void sim_cm_hang_up(struct sim_id *id)
{
	if (id->state == SIM_ESTABLISHED)
		send_dreq(id);
	else if (id->state == SIM_DREQ_RCVD)
		send_drep(id);
	else if (id->state >= SIM_REQ_SENT && id->state <= SIM_REP_RCVD)
		refuse(id,
		       id->state == SIM_REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER,
		       NULL, 0);
	part(id);
}

void sim_run_cm(void)
{
	braid_list_for_each_safe(node, &sim_timed_ids) {
		struct sim_id *id = container_of(node, struct sim_id, timed);

		if (!id->give_up)
			braid_list_del(node);
		if (!id->give_up || !sim_due(id->give_up))
			continue;
		if (id->state == SIM_DREQ_SENT) {
			disconnected(id, -ETIMEDOUT);
		} else {
			sim_cm_raise(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
			end(id);
		}
	}
}

/* Until it has accepted, the passive side goes by what the caller asked for. */
static const struct rdma_conn_param *agreed(const struct sim_id *id)
{
	return id->passive && id->state != SIM_REQ_RCVD ? &id->mine
							: &id->theirs;
}

static int describe_init(const struct sim_id *id, struct ibv_qp_attr *attr)
{
	attr->port_num = id->port->num;
	attr->pkey_index = sim.profile->infiniband ? SIM_PKEY_INDEX : 0;
	if (is_sidr(id)) {
		attr->qkey = RDMA_UDP_QKEY;
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	}
	if (id->state >= SIM_REQ_SENT)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (agreed(id)->responder_resources)
		attr->qp_access_flags |=
			IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

static int describe_rtr(const struct sim_id *id, struct ibv_qp_attr *attr)
{
	attr->ah_attr = sim_cm_vector(id);
	attr->path_mtu = sim.profile->mtu;
	attr->dest_qp_num = id->theirs.qp_num;
	attr->rq_psn = id->peer_psn;
	attr->max_dest_rd_atomic = agreed(id)->responder_resources;
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int describe_rts(const struct sim_id *id, struct ibv_qp_attr *attr)
{
	attr->sq_psn = id->psn;
	attr->timeout = id->ack_timeout;
	attr->retry_cnt = (id->passive ? id->theirs : id->mine).retry_count;
	attr->rnr_retry = id->theirs.rnr_retry_count;
	attr->max_rd_atomic = agreed(id)->initiator_depth;
	return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr,
		      int *qp_attr_mask)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	enum ibv_qp_state state = qp_attr->qp_state;
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__))
		return -1;
	if (!own->port || own->state == SIM_OVER ||
	    (state != IBV_QPS_INIT && own->state < SIM_REQ_RCVD &&
	     !sim.profile->iwarp))
		return sim_cm_result(EINVAL);
	*qp_attr = (struct ibv_qp_attr){ .qp_state = state };
	*qp_attr_mask = IBV_QP_STATE;
	if (sim.profile->iwarp && state == IBV_QPS_RTS)
		*qp_attr_mask = 0;
	else if (sim.profile->iwarp || state == IBV_QPS_INIT)
		*qp_attr_mask |= describe_init(own, qp_attr);
	else if (state == IBV_QPS_RTR)
		*qp_attr_mask |= describe_rtr(own, qp_attr);
	else
		*qp_attr_mask |= describe_rts(own, qp_attr);
	return 0;
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	SIM_LOCKED;

	if (!ece->vendor_id)
		return sim_cm_result(EINVAL);
	SIM_OF(id, sim_id)->ece = *ece;
	return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	SIM_LOCKED;

	*ece = SIM_OF(id, sim_id)->peer_ece;
	return 0;
}
