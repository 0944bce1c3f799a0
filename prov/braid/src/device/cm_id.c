/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The process's rdma_cm channel, open while any id is. */
#include "device/cm_id.h"

#include "device/check.h"
#include "device/held.h"
#include "util/control.h"
#include "util/params.h"

/* Each process that is starting can take a lease on the address once more. */
#define MOST_ASKS 32

static struct {
	struct rdma_event_channel *events;
	struct braid_watch watch;
	size_t ids;
} channel;

static void channel_put(void)
{
	if (--channel.ids)
		return;
	braid_watch_stop(&channel.watch);
	rdma_destroy_event_channel(channel.events);
	channel.events = NULL;
}

static void destroy(struct rdma_cm_id *id)
{
	braid_held_note(id);
	rdma_destroy_id(id);
	channel_put();
}

static void dispatch(struct braid_watch *watch)
{
	struct rdma_cm_event *event, copy;
	char data[UINT8_MAX];
	struct braid_cm_id *cm;

	if (rdma_get_cm_event(channel.events, &event))
		return;

	/* The connected and the datagram parameters begin alike. */
	copy = *event;
	if (!copy.param.conn.private_data)
		copy.param.conn.private_data_len = 0;
	else
		memcpy(data, copy.param.conn.private_data,
		       copy.param.conn.private_data_len);
	copy.param.conn.private_data = data;
	rdma_ack_cm_event(event);

	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		channel.ids++;
		cm = copy.listen_id->context;
	} else {
		cm = copy.id->context;
	}
	cm->handler(cm, &copy);
}

static int channel_get(struct braid_error *error)
{
	int ret;

	if (channel.ids) {
		channel.ids++;
		return 0;
	}
	channel.events = rdma_create_event_channel();
	if (!channel.events) {
		braid_error_format(
			error, errno,
			"cannot open rdma_cm: %s; is the rdma_ucm module loaded?",
			fi_strerror(errno));
		return braid_error_check_descriptors(error);
	}
	channel.watch = (struct braid_watch){ channel.events->fd, dispatch };
	channel.ids = 1;
	ret = braid_watch_start(&channel.watch);
	if (!ret)
		return 0;
	channel_put();
	return braid_error_set(error, ret, "cannot watch rdma_cm's events");
}

int braid_cm_id_open(struct braid_cm_id *cm, enum rdma_port_space space,
		     braid_cm_id_handler *handler, struct braid_error *error)
{
	int ret = channel_get(error);

	if (ret)
		return ret;
	cm->handler = handler;
	if (!rdma_create_id(channel.events, &cm->id, cm, space))
		return 0;
	ret = braid_error_set(error, errno, "cannot make an rdma_cm id: %s",
			      fi_strerror(errno));
	cm->id = NULL;
	channel_put();
	return ret;
}

void braid_cm_id_adopt(struct braid_cm_id *cm, struct rdma_cm_id *id,
		       braid_cm_id_handler *handler)
{
	cm->id = id;
	cm->handler = handler;
	id->context = cm;
}

void braid_cm_id_turn_away(struct rdma_cm_id *id, const void *data, size_t len)
{
	rdma_reject(id, data, (uint8_t)len);
	destroy(id);
}

void braid_cm_id_move(struct braid_cm_id *to, struct braid_cm_id *from,
		      braid_cm_id_handler *handler)
{
	braid_cm_id_adopt(to, from->id, handler);
	from->id = NULL;
}

void braid_cm_id_close(struct braid_cm_id *cm)
{
	if (!cm->id)
		return;
	destroy(cm->id);
	cm->id = NULL;
}

/* librdmacm has one code for an address on no device and for a failed open. */
static int bind_error(struct braid_error *error, const char *action,
		      const union braid_addr *addr)
{
	if (errno == ENODEV)
		errno = EADDRNOTAVAIL;
	braid_cm_error(error, action, addr);
	return braid_error_check_descriptors(error);
}

void braid_cm_spare_close(struct braid_cm_spare *spare)
{
	if (!spare->cm.id)
		return;
	braid_cm_id_close(&spare->cm);
	braid_lease_close(&spare->lease);
}

static void revoke_spare(struct braid_lease *lease)
{
	braid_cm_spare_close(container_of(lease, struct braid_cm_spare, lease));
}

/* Returns as rdma_bind_addr() does. */
static int bind_past_leases(struct rdma_cm_id *id, enum rdma_port_space space,
			    union braid_addr *addr, enum braid_rank rank)
{
	bool held = space == RDMA_PS_TCP && braid_addr_port(addr);

	if (held)
		braid_leases_revoke(addr, rank);

	/* A lease that nobody answers for may have ended since the bind. */
	for (int asks = 0; rdma_bind_addr(id, &addr->sa); asks++) {
		if (errno != EADDRINUSE || !held || asks == MOST_ASKS)
			return -1;
		held = braid_leases_ask(addr, rank);
	}
	return 0;
}

static int bind_ranked(struct braid_cm_id *cm, enum rdma_port_space space,
		       union braid_addr *addr, enum braid_rank rank,
		       braid_cm_id_handler *handler, struct braid_error *error)
{
	int ret = braid_cm_id_open(cm, space, handler, error);

	if (ret)
		return ret;
	if (bind_past_leases(cm->id, space, addr, rank)) {
		ret = bind_error(error, "bind to", addr);
		braid_cm_id_close(cm);
		return ret;
	}
	braid_addr_set_port(addr, ntohs(rdma_get_src_port(cm->id)));
	return 0;
}

int braid_cm_id_bind(struct braid_cm_id *cm, enum rdma_port_space space,
		     union braid_addr *addr, braid_cm_id_handler *handler,
		     struct braid_error *error)
{
	return bind_ranked(cm, space, addr, BRAID_RANK_NAMED, handler, error);
}

int braid_cm_spare_listen(struct braid_cm_spare *spare, int backlog,
			  braid_cm_id_handler *handler,
			  struct braid_error *error)
{
	struct braid_lease *lease = &spare->lease;
	int ret;

	lease->revoke = revoke_spare;
	ret = braid_lease_open(lease, error);
	if (ret)
		return ret;
	ret = bind_ranked(&spare->cm, RDMA_PS_TCP, &lease->addr, lease->rank,
			  handler, error);
	if (!spare->cm.id) {
		braid_lease_close(lease);
		return ret;
	}
	braid_lease_start(lease);
	ret = braid_cm_id_listen(&spare->cm, backlog, error);
	if (ret)
		braid_cm_spare_close(spare);
	return ret;
}

int braid_cm_id_resolve(struct braid_cm_id *cm, enum rdma_port_space space,
			union braid_addr source, union braid_addr peer,
			braid_cm_id_handler *handler, struct braid_error *error)
{
	bool bound = cm->id != NULL;
	int ret = bound ? 0 : braid_cm_id_open(cm, space, handler, error);

	if (ret || !rdma_resolve_addr(cm->id, bound ? NULL : &source.sa,
				      &peer.sa, (int)braid_params.timeout_ms))
		return ret;
	return bound ? braid_cm_error(error, "resolve", &peer)
		     : bind_error(error, "call from", &source);
}

int braid_cm_id_listen(struct braid_cm_id *cm, int backlog,
		       struct braid_error *error)
{
	union braid_addr addr = braid_cm_id_local(cm->id);

	return rdma_listen(cm->id, backlog)
		       ? braid_cm_error(error, "listen on", &addr)
		       : 0;
}

int braid_cm_id_check(const struct rdma_cm_id *id,
		      const struct braid_device *device,
		      struct braid_error *error)
{
	union braid_addr local = braid_cm_id_local(id);
	struct braid_device_id found;

	if (!id->verbs)
		return braid_error_set(error, FI_EADDRNOTAVAIL,
				       "address %s is on no RDMA device",
				       braid_addr_text(&local).s);
	found = braid_device_identify(id->verbs->device);
	return braid_check_device(device, &found, &local, error);
}

static union braid_addr clean(const struct sockaddr_storage *from)
{
	union braid_addr addr = { 0 };

	if (from->ss_family == AF_INET || from->ss_family == AF_INET6)
		braid_addr_import(&addr, from, sizeof(*from));
	return addr;
}

union braid_addr braid_cm_id_local(const struct rdma_cm_id *id)
{
	return clean(&id->route.addr.src_storage);
}

union braid_addr braid_cm_id_peer(const struct rdma_cm_id *id)
{
	return clean(&id->route.addr.dst_storage);
}

void braid_cm_event_error(struct braid_error *error,
			  const struct rdma_cm_event *event,
			  const union braid_addr *peer)
{
	int code = FI_EHOSTUNREACH;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		code = FI_ENODEV;
	else if (event->event == RDMA_CM_EVENT_CONNECT_ERROR)
		code = FI_ECONNABORTED;
	else if (event->event == RDMA_CM_EVENT_UNREACHABLE &&
		 event->status == -ETIMEDOUT)
		code = FI_ETIMEDOUT;
	braid_error_format(error, code, "cannot reach %s: %s (%s, status %d)",
			   braid_addr_text(peer).s, fi_strerror(code),
			   rdma_event_str(event->event), event->status);
}

int braid_cm_error(struct braid_error *error, const char *action,
		   const union braid_addr *addr)
{
	int code = -braid_errno();

	return braid_error_set(error, code, "cannot %s %s: %s", action,
			       braid_addr_text(addr).s, fi_strerror(code));
}

static int ece_result(const struct rdma_cm_id *id, int code,
		      struct braid_error *error)
{
	union braid_addr peer = braid_cm_id_peer(id);

	if (!code || code == EOPNOTSUPP)
		return 0;
	errno = code;
	return braid_cm_error(error, "agree on ECE options with", &peer);
}

int braid_cm_id_offer_ece(struct rdma_cm_id *id, struct ibv_qp *qp,
			  struct braid_error *error)
{
	struct ibv_ece ours = { 0 };
	int code = ibv_query_ece(qp, &ours);

	if (!code && ours.vendor_id && rdma_set_local_ece(id, &ours))
		code = errno;
	return ece_result(id, code, error);
}

int braid_cm_id_take_ece(struct rdma_cm_id *id, struct ibv_qp *qp,
			 struct braid_error *error)
{
	struct ibv_ece ours = { 0 }, theirs = { 0 };
	int code = ibv_query_ece(qp, &ours);

	if (!code && rdma_get_remote_ece(id, &theirs))
		code = errno;
	if (!code && theirs.vendor_id && theirs.vendor_id == ours.vendor_id)
		code = ibv_set_ece(qp, &theirs);
	return ece_result(id, code, error);
}
