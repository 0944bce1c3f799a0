/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* MSG endpoints: one connection, whose receives the device fills itself. */
#ifndef BRAID_MSG_MSG_H
#define BRAID_MSG_MSG_H

#include "api/eq.h"
#include "msg/rndv.h"
#include "transport/life.h"

/* An unanswered connection request.  `cm` is closed if the caller leaves. */
struct braid_msg_call {
	struct braid_cm_id cm;
	struct rdma_conn_param asked;
	struct braid_cm_data cm_data;
	struct braid_port_addr own;
	union braid_addr local, peer;
};

/* An endpoint's own receive queue, or a shared context's. */
struct braid_msg_queue {
	struct braid_bufpool bufpool;
	struct braid_msg_ep *msg; /* NULL if it is shared */
	struct braid_ep *context; /* the shared context */
	struct ibv_srq *srq;
	void (*done)(struct braid_wr *wr,
		     const struct ibv_wc *wc); /* usually */
	struct braid_map by_qp; /* the endpoints that share it */
};

/* In its pool, a receive has one element. */
struct braid_msg_receive {
	struct braid_list entry;
	struct braid_wr wr;
	struct braid_msg_ep *msg;
	void *context;
	struct ibv_recv_wr request;
	struct ibv_sge sges[BRAID_IOV_LIMIT];

	struct braid_msg_queue *queue;
	uint64_t flags; /* FI_COMPLETION, if it is reported */
	bool done; /* it can be reported, with its status */
	enum ibv_wc_status status;
	struct fi_cq_tagged_entry result;
	size_t sent; /* bytes; more than result.len if they were cut short */
};

struct braid_msg_ep {
	struct braid_ep ep;
	struct braid_msg_queue own, *queue;
	struct braid_list held; /* receives that wait behind a get */
	size_t fast_limit; /* the longest transfer that is never striped */
	struct braid_conn conn;
	struct braid_rndv *rndv; /* NULL with one lane, and on iWARP */
	struct braid_cm_id bound; /* holds the port for fi_connect() */
	struct braid_map_node by_qp;

	bool writes_data; /* the application knows that this takes a receive */
	bool grants; /* iWARP: the peer learns how many receives are posted */
	bool called; /* made for a request */
	bool started; /* by fi_connect() or fi_accept() */
	union braid_addr source, dest;
	struct braid_msg_call call;
	struct braid_event *connected, *ended;
};

extern const struct braid_ep_type braid_msg_type;
extern struct braid_calls braid_msg_calls[BRAID_INSTANCES];

static inline struct braid_msg_ep *braid_msg_of(struct braid_ep *ep)
{
	return container_of(ep, struct braid_msg_ep, ep);
}

static inline struct braid_msg_ep *braid_msg_of_conn(struct braid_conn *conn)
{
	return container_of(conn, struct braid_msg_ep, conn);
}

/* listener.c.  These three take the control lock. */
int braid_listener_open(struct braid_fabric *fabric, const struct fi_info *info,
			struct fid_pep **fid, void *context);

/* The address of a passive endpoint; false if `handle` is none. */
bool braid_listener_address(const struct fid *handle, union braid_addr *addr);

/* Moves a request, or a passive endpoint's address, to a new endpoint. */
int braid_listener_hand_over(struct fid *handle, struct braid_msg_ep *msg);

/* With the control lock.  Harmless if the caller has left. */
void braid_msg_call_reject(struct braid_msg_call *call, const void *data,
			   size_t len);

/* cm.c */
extern struct fi_ops_cm braid_msg_cm;
void braid_msg_up(struct braid_cm_conn *cm);
void braid_msg_down(struct braid_cm_conn *cm, bool was_up);
void braid_msg_locate(struct braid_msg_ep *msg,
		      const struct braid_port_addr *local);

int braid_msg_check_data(const void *data, size_t len);
/* The handler of an id that waits: a request, or a bound port. */
void braid_msg_on_idle_id(struct braid_cm_id *cm,
			  const struct rdma_cm_event *event);
/* Gives injects and acknowledgements a moment to leave, then purges. */
void braid_msg_disconnect(struct braid_msg_ep *msg);

/* transmit.c */
ssize_t braid_msg_transmit(struct braid_ep *ep,
			   const struct braid_request *request);
size_t braid_msg_atomic_count(const struct braid_device *device,
			      enum fi_datatype datatype, enum fi_op op);

/* receive.c */
/* Returns the depth that the endpoint's own receive queue needs. */
size_t braid_msg_queue_open(struct braid_msg_ep *msg);

int braid_msg_open_srx(struct braid_domain *domain, const struct fi_info *info,
		       struct braid_ep **srx);
ssize_t braid_msg_receive(struct braid_ep *ep,
			  const struct braid_request *request);
/* Takes back a receive that the device has refused, and gives the error. */
ssize_t braid_msg_refused(struct braid_msg_receive *receive, int code);
void braid_msg_pulled(struct braid_conn *conn, void *user,
		      const struct braid_error *error);
/* Posts the receives that a lost lane has flushed to the new one. */
void braid_msg_renewed(struct braid_conn *conn, const struct braid_lane *old);
/* Whether the stopped QP has given back every receive. */
bool braid_msg_receives_drained(struct braid_msg_ep *msg);
void braid_msg_closed(struct braid_conn *conn);

#endif
