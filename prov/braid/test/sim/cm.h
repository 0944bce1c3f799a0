/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The simulated rdma_cm's ids.  The calls here hold the lock. */
#ifndef SIM_CM_H
#define SIM_CM_H

#include <rdma/rdma_cma.h>

#include "internal.h"

enum sim_id_state {
	SIM_IDLE,
	SIM_BOUND,
	SIM_LISTENING,
	SIM_ADDR_RESOLVED,
	SIM_ROUTE_RESOLVED,
	SIM_REQ_SENT,
	SIM_REQ_RCVD,
	SIM_REP_SENT,
	SIM_REP_RCVD,
	SIM_ESTABLISHED,
	SIM_DREQ_SENT,
	SIM_DREQ_RCVD,
	SIM_OVER,
	SIM_REMOVED,
};

struct sim_id {
	struct rdma_cm_id ibv;
	struct braid_list entry, timed;
	struct braid_map_node by_port; /* while it holds a port */
	enum sim_id_state state;
	struct sim_port *port, *target;
	bool holds_port, passive;
	bool aimed; /* it was bound together with its destination */
	struct ibv_ece ece, peer_ece;
	struct sim_id *peer;
	struct sim_id *listener; /* until the request has been read */
	struct braid_list request; /* on that listener's `unread` */
	struct braid_list unread;
	int backlog; /* what is left of it */
	unsigned int unacked;
	uint64_t give_up; /* on a message that was lost, or 0 */
	uint8_t tos, ack_timeout;
	uint32_t psn, peer_psn;
	struct rdma_conn_param mine, theirs;
	struct ibv_sa_path_rec path;
};

struct sim_cm_event {
	struct sim_event head;
	struct rdma_cm_event ibv;
	char data[UINT8_MAX];
};

extern struct braid_list sim_ids;
extern struct braid_list sim_timed_ids; /* all with a `give_up`, and more */

/* Sets errno and returns -1, as librdmacm does, unless `error` is 0. */
int sim_cm_result(int error);

/* ENODEV after the id's device has gone, or a failure that was asked for. */
int sim_cm_refuses(const struct sim_id *id, const char *call);

struct sim_cm_event *sim_cm_raise(struct sim_id *id,
				  enum rdma_cm_event_type type, int status);

/* The id of a request from `caller`, or NULL with `*listens` set. */
struct sim_id *sim_cm_spawn(struct sim_id *caller, bool *listens);

/* Tells the peer what it hears when the id is destroyed. */
void sim_cm_hang_up(struct sim_id *id);
struct ibv_ah_attr sim_cm_vector(const struct sim_id *id);

void sim_sockaddr(struct sockaddr_storage *addr, const union ibv_gid *ip,
		  __be16 port);

#endif
