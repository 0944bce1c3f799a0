/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a request does to memory at both ends, with every key checked. */
#include <endian.h>
#include <netinet/ip.h>

#include "internal.h"

#define GRH_SIZE 40

/* A WRITE that has left its sender and is not in memory yet. */
struct late_write {
	struct braid_list entry;
	struct sim_qp *target;
	bool stale;
	uint32_t packets;
	uint64_t due, addr;
	uint32_t rkey;
	size_t len;
	char data[];
};

static struct braid_list late_writes = { &late_writes, &late_writes };

/* ThreadSanitizer's, if it is there: a device's accesses are no thread's. */
void AnnotateIgnoreWritesBegin(const char *file, int line)
	__attribute__((weak, visibility("default")));
void AnnotateIgnoreWritesEnd(const char *file, int line)
	__attribute__((weak, visibility("default")));

static void dma(void *to, const void *from, size_t len)
{
	if (AnnotateIgnoreWritesBegin)
		AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
	if (len)
		memmove(to, from, len);
	if (AnnotateIgnoreWritesEnd)
		AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

/* Moves `len` bytes out of the SGEs, or into them if `access` allows writes. */
static bool walk(const struct ibv_pd *pd, const struct sim_wqe *wqe, char *flat,
		 size_t len, unsigned int access)
{
	for (int i = 0; i < wqe->wr.num_sge && len; i++) {
		const struct ibv_sge *sge = &wqe->sges[i];
		size_t part = braid_min(len, sge->length);
		void *place = sim_reach(pd, sge->lkey, sge->addr, sge->length,
					access);

		if (part && !place)
			return false;
		dma(access ? place : flat, access ? flat : place, part);
		flat += part;
		len -= part;
	}
	return true;
}

static bool gather(const struct sim_qp *qp, const struct sim_wqe *wqe, char *to)
{
	if (!(wqe->wr.send_flags & IBV_SEND_INLINE))
		return walk(qp->ibv.pd, wqe, to, wqe->len, 0);
	memcpy(to, wqe->inlined, wqe->len);
	return true;
}

/* NULL if a local key is wrong. */
static struct late_write *take_payload(const struct sim_qp *qp,
				       struct sim_qp *peer,
				       const struct sim_wqe *wqe)
{
	struct late_write *write = malloc(sizeof(*write) + wqe->len);

	SIM_REQUIRE(write, "out of memory");
	*write = (struct late_write){ .target = peer,
				      .packets = wqe->packets,
				      .addr = wqe->wr.wr.rdma.remote_addr,
				      .rkey = wqe->wr.wr.rdma.rkey,
				      .len = wqe->len };
	if (gather(qp, wqe, write->data))
		return write;
	free(write);
	return NULL;
}

static void *remote(const struct sim_qp *peer, uint32_t rkey, uint64_t addr,
		    size_t len, unsigned int access)
{
	if (!(peer->attr.qp_access_flags & access))
		return NULL;
	return sim_reach(peer->ibv.pd, rkey, addr, len, access);
}

static void *destination(const struct late_write *write)
{
	return remote(write->target, write->rkey, write->addr, write->len,
		      IBV_ACCESS_REMOTE_WRITE);
}

static void land(struct late_write *write)
{
	void *place = destination(write);

	if (place)
		dma(place, write->data, write->len);
	if (write->stale)
		write->target->packets_taken = write->packets;
	braid_list_del(&write->entry);
	free(write);
}

void sim_settle(const struct sim_qp *target)
{
	braid_list_for_each_safe(node, &late_writes) {
		struct late_write *write = SIM_ENTRY(node, late_write);

		if (!write->stale && (!target || write->target == target))
			land(write);
	}
}

void sim_drop_stale_writes(const struct sim_qp *target)
{
	braid_list_for_each_safe(node, &late_writes) {
		if (SIM_ENTRY(node, late_write)->target == target) {
			braid_list_del(node);
			free(SIM_ENTRY(node, late_write));
		}
	}
}

/* In the order of their sending, so that those of one QP keep theirs. */
void sim_run_late_writes(void)
{
	braid_list_for_each_safe(node, &late_writes) {
		if (!sim_due(SIM_ENTRY(node, late_write)->due))
			return;
		land(SIM_ENTRY(node, late_write));
	}
}

size_t sim_looped_bytes(void)
{
	SIM_LOCKED;

	return sim.looped_bytes;
}

size_t sim_writes_in_flight(void)
{
	size_t count = 0;
	SIM_LOCKED;

	braid_list_for_each(node, &late_writes)
		count++;
	return count;
}

static void postpone(struct late_write *write, uint64_t wait_us)
{
	write->due = sim_now() + wait_us;
	braid_list_add(&late_writes, &write->entry);
	sim.stirred = true;
}

void sim_strand_write(struct sim_qp *qp, struct sim_qp *peer,
		      const struct sim_wqe *wqe)
{
	struct late_write *write = take_payload(qp, peer, wqe);

	if (!write)
		return;
	write->stale = true;
	postpone(write, 4 * sim.faults.retry_us);
}

static enum ibv_wc_status refuse(struct sim_qp *peer, enum ibv_wc_status status)
{
	sim_raise_qp(peer, status == IBV_WC_REM_ACCESS_ERR
				   ? IBV_EVENT_QP_ACCESS_ERR
				   : IBV_EVENT_QP_REQ_ERR);
	sim_qp_fail(peer);
	return status;
}

static void announce(struct sim_qp *peer, const struct sim_wqe *wqe,
		     struct ibv_wc wc)
{
	if (wqe->wr.opcode != IBV_WR_SEND) {
		wc.wc_flags |= IBV_WC_WITH_IMM;
		wc.imm_data = wqe->wr.imm_data;
	}
	sim_finish_recv(peer, wc, wqe->wr.send_flags & IBV_SEND_SOLICITED);
	if (wc.status)
		sim_qp_fail(peer);
}

/* Fills the first receive, and returns the status that the sender gets. */
static enum ibv_wc_status receive(struct sim_qp *peer,
				  const struct sim_wqe *wqe, char *data,
				  struct ibv_wc wc)
{
	struct sim_wqe *into = SIM_ENTRY(peer->rq->waiting.next, sim_wqe);
	struct ibv_pd *pd = peer->ibv.srq ? peer->ibv.srq->pd : peer->ibv.pd;

	wc.opcode = IBV_WC_RECV;
	if (wc.byte_len > into->len)
		wc.status = IBV_WC_LOC_LEN_ERR;
	else if (!walk(pd, into, data, wc.byte_len, IBV_ACCESS_LOCAL_WRITE))
		wc.status = IBV_WC_LOC_PROT_ERR;
	announce(peer, wqe, wc);
	if (wc.status == IBV_WC_LOC_LEN_ERR)
		return IBV_WC_REM_INV_REQ_ERR;
	return wc.status ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS;
}

static enum ibv_wc_status push(struct sim_qp *qp, struct sim_qp *peer,
			       const struct sim_wqe *wqe)
{
	enum ibv_wr_opcode opcode = wqe->wr.opcode;
	bool send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	struct ibv_wc wc = { .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
			     .byte_len = (uint32_t)wqe->len };
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	struct late_write *write;

	if (opcode != IBV_WR_RDMA_WRITE && braid_list_empty(&peer->rq->waiting))
		return SIM_NOT_READY;
	write = take_payload(qp, peer, wqe);
	if (!write)
		return IBV_WC_LOC_PROT_ERR;
	sim_expose(send ? SIM_SEND_DATA : SIM_WRITE_DATA, write->data,
		   write->len);
	if (send) {
		sim_settle(peer);
		status = receive(peer, wqe, write->data, wc);
	} else if (write->len && !destination(write)) {
		status = refuse(peer, IBV_WC_REM_ACCESS_ERR);
	} else if (opcode == IBV_WR_RDMA_WRITE && qp->late_us) {
		postpone(write, qp->late_us);
		return status;
	} else {
		sim_settle(peer);
		dma(destination(write), write->data, write->len);
		if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			announce(peer, wqe, wc);
	}
	free(write);
	return status;
}

static enum ibv_wc_status fetch(struct sim_qp *qp, struct sim_qp *peer,
				const struct sim_wqe *wqe)
{
	unsigned int sink = IBV_ACCESS_LOCAL_WRITE |
			    (sim.profile->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	void *from =
		remote(peer, wqe->wr.wr.rdma.rkey, wqe->wr.wr.rdma.remote_addr,
		       wqe->len, IBV_ACCESS_REMOTE_READ);

	if (!peer->attr.max_dest_rd_atomic)
		return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
	if (!wqe->len) /* touches no memory, so it flushes nothing */
		return IBV_WC_SUCCESS;
	if (!from)
		return refuse(peer, IBV_WC_REM_ACCESS_ERR);
	sim_settle(peer);
	sim.looped_bytes += qp == peer ? wqe->len : 0;
	return walk(qp->ibv.pd, wqe, from, wqe->len, sink)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

static bool is_open(const void *word)
{
	braid_list_for_each(node, &sim.qps) {
		const struct sim_qp *qp = SIM_ENTRY(node, sim_qp);

		if (qp->atomic.word == word &&
		    !sim_device(qp->ibv.context)->removed)
			return true;
	}
	return false;
}

/* Reads the word once no other atomic has it.  True when the write is due. */
static bool pass_window(struct sim_qp *qp, const void *word)
{
	struct sim_open_atomic *atomic = &qp->atomic;
	uint64_t window = sim.faults.atomic_window_us;

	if (!atomic->word) {
		if (is_open(word))
			return false;
		atomic->word = word;
		atomic->since = window ? sim_now() : 0;
		dma(&atomic->value, word, 8);
	}
	if (window && !sim_due(atomic->since + window))
		return false;
	atomic->word = NULL;
	if (atomic->since) /* another atomic may be waiting */
		sim.stirred = true;
	return true;
}

static enum ibv_wc_status modify(struct sim_qp *qp, struct sim_qp *peer,
				 const struct sim_wqe *wqe)
{
	const struct ibv_send_wr *wr = &wqe->wr;
	void *word = remote(peer, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
			    8, IBV_ACCESS_REMOTE_ATOMIC);
	uint64_t before, after;

	if (wr->wr.atomic.remote_addr % 8 || !peer->attr.max_dest_rd_atomic)
		return refuse(peer, IBV_WC_REM_INV_REQ_ERR);
	if (!word)
		return refuse(peer, IBV_WC_REM_ACCESS_ERR);
	sim_settle(peer);
	if (!pass_window(qp, word))
		return SIM_IN_WINDOW;
	before = qp->atomic.value;
	after = before + wr->wr.atomic.compare_add;
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		after = before == wr->wr.atomic.compare_add ? wr->wr.atomic.swap
							    : before;
	dma(word, &after, 8);
	return walk(qp->ibv.pd, wqe, (char *)&before, 8, IBV_ACCESS_LOCAL_WRITE)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

static enum ibv_wc_status carry_out(struct sim_qp *qp, struct sim_qp *peer,
				    const struct sim_wqe *wqe)
{
	switch (wqe->wr.opcode) {
	case IBV_WR_RDMA_READ:
		return fetch(qp, peer, wqe);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return modify(qp, peer, wqe);
	default:
		return push(qp, peer, wqe);
	}
}

enum ibv_wc_status sim_transfer(struct sim_qp *qp, struct sim_qp *peer,
				const struct sim_wqe *wqe)
{
	enum ibv_wc_status status = carry_out(qp, peer, wqe);

	if (status == IBV_WC_SUCCESS)
		peer->packets_taken = wqe->packets;
	return status;
}

/*
 * All packets of a WRITE or SEND but the last arrive.  A SEND has then taken a
 * receive, which a shared queue gives back only when the QP stops.
 */
void sim_transfer_part(struct sim_qp *qp, struct sim_qp *peer,
		       const struct sim_wqe *wqe)
{
	bool send = wqe->wr.opcode == IBV_WR_SEND;
	struct late_write *write;

	if (wqe->len <= sim_mtu() ||
	    (send ? braid_list_empty(&peer->rq->waiting)
		  : wqe->wr.opcode != IBV_WR_RDMA_WRITE) ||
	    !(write = take_payload(qp, peer, wqe)))
		return;
	sim_settle(peer);
	peer->packets_taken = wqe->packets - 1;
	if (!send && destination(write))
		dma(destination(write), write->data,
		    (write->len - 1) / sim_mtu() * sim_mtu());
	free(write);
	if (!send || !peer->ibv.srq)
		return;
	if (sim.profile->srq_leaks) {
		free(SIM_ENTRY(braid_list_pop(&peer->rq->waiting), sim_wqe));
		peer->rq->taken--;
		sim_check_srq_limit(SIM_OF(peer->ibv.srq, sim_srq));
	} else {
		sim_finish_recv(
			peer, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR },
			false);
	}
	sim_qp_fail(peer);
}

/* RoCE over IPv4 leaves the first half undefined. */
static void write_grh(char *to, const struct sim_port *port,
		      const struct ibv_global_route *route)
{
	struct ibv_grh grh = {
		.version_tclass_flow =
			htobe32(6U << 28 | route->traffic_class << 20),
		.next_hdr = sim_roce() ? IPPROTO_UDP : 0x1b,
		.hop_limit = route->hop_limit,
		.dgid = route->dgid,
	};
	struct iphdr ip = { .version = 4,
			    .ihl = 5,
			    .tos = route->traffic_class,
			    .ttl = route->hop_limit,
			    .protocol = IPPROTO_UDP };
	struct ibv_gid_entry source;
	uint16_t words[sizeof(ip) / 2];
	uint32_t sum = 0;

	sim_gid(port, route->sgid_index, &source);
	grh.sgid = source.gid;
	if (!sim_is_ipv4(&source.gid)) {
		memcpy(to, &grh, sizeof(grh));
		return;
	}
	memcpy(&ip.saddr, &grh.sgid.raw[12], 4);
	memcpy(&ip.daddr, &grh.dgid.raw[12], 4);
	memcpy(words, &ip, sizeof(ip));
	for (size_t i = 0; i < count_of(words); i++)
		sum += words[i];
	ip.check = (uint16_t) ~(sum % 0xffff);
	memcpy(to + GRH_SIZE - sizeof(ip), &ip, sizeof(ip));
}

static bool takes_datagram(const struct sim_qp *qp, const struct sim_qp *peer,
			   const struct sim_wqe *wqe)
{
	const struct sim_ah *ah = SIM_OF(wqe->wr.wr.ud.ah, sim_ah);
	uint32_t qkey = wqe->wr.wr.ud.remote_qkey;
	struct sim_port *target;

	sim_follow(sim_device(qp->ibv.context), &ah->attr, &target);
	return peer && peer->ibv.qp_type == IBV_QPT_UD &&
	       (peer->attr.qp_state == IBV_QPS_RTR ||
		peer->attr.qp_state == IBV_QPS_RTS) &&
	       !qp->broken && !peer->broken && target == sim_qp_port(peer) &&
	       ah->attr.port_num == qp->attr.port_num &&
	       sim_port_works(target) && sim_port_works(sim_qp_port(qp)) &&
	       peer->attr.pkey_index == qp->attr.pkey_index &&
	       peer->attr.qkey == (qkey >> 31 ? qp->attr.qkey : qkey) &&
	       !braid_list_empty(&peer->rq->waiting);
}

enum ibv_wc_status sim_send_datagram(struct sim_qp *qp,
				     const struct sim_wqe *wqe)
{
	const struct sim_ah *ah = SIM_OF(wqe->wr.wr.ud.ah, sim_ah);
	struct sim_qp *peer = sim_find_qp(wqe->wr.wr.ud.remote_qpn);
	char packet[GRH_SIZE + 4096];
	struct ibv_wc wc = { .byte_len = GRH_SIZE + (uint32_t)wqe->len,
			     .src_qp = qp->ibv.qp_num,
			     .wc_flags = ah->attr.is_global ? IBV_WC_GRH : 0,
			     .slid = sim_qp_port(qp)->lid,
			     .sl = ah->attr.sl };

	SIM_REQUIRE(wqe->len <= sim_mtu(), "a datagram is over the MTU");
	if (!gather(qp, wqe, packet + GRH_SIZE))
		return IBV_WC_LOC_PROT_ERR;
	if (!takes_datagram(qp, peer, wqe))
		return IBV_WC_SUCCESS;
	memset(packet, 0x6b, GRH_SIZE);
	if (ah->attr.is_global)
		write_grh(packet, sim_qp_port(qp), &ah->attr.grh);
	receive(peer, wqe, packet, wc);
	return IBV_WC_SUCCESS;
}
