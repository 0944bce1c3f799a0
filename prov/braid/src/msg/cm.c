/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_cm(3) on a MSG endpoint, and the events of its connection. */
#include "api/place.h"
#include "device/check.h"
#include "device/route.h"
#include "msg/msg.h"
#include "transport/farewell.h"
#include "util/params.h"

/* The peer may never post the receive that an inject waits for. */
#define LINGER_MS 1000
#define PORT_PAUSE_US 200

static struct braid_msg_ep *msg_of(struct fid *fid)
{
	return container_of(fid, struct braid_msg_ep, ep.fid.fid);
}

/* The caller has gone, or the device is going. */
void braid_msg_on_idle_id(struct braid_cm_id *cm,
			  const struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
		braid_cm_id_close(cm);
}

void braid_msg_up(struct braid_cm_conn *cm)
{
	struct braid_msg_ep *msg =
		container_of(cm, struct braid_msg_ep, conn.cm);

	braid_eq_report(msg->ep.eq, msg->connected, &msg->ep.fid.fid,
			FI_CONNECTED, NULL, cm->remote.data,
			msg->called ? 0 : cm->remote.data_len);
	msg->connected = NULL;
}

/* FI_SHUTDOWN could not say that the domain has become the wrong one. */
void braid_msg_down(struct braid_cm_conn *cm, bool was_up)
{
	struct braid_msg_ep *msg =
		container_of(cm, struct braid_msg_ep, conn.cm);

	if (!msg->started)
		return;
	if (was_up && cm->error.code != FI_EDOMAIN)
		braid_eq_report(msg->ep.eq, msg->ended, &msg->ep.fid.fid,
				FI_SHUTDOWN, NULL, NULL, 0);
	else
		braid_eq_report_error(msg->ep.eq, msg->ended, &msg->ep.fid.fid,
				      &cm->error);
	msg->ended = NULL;
}

void braid_msg_locate(struct braid_msg_ep *msg,
		      const struct braid_port_addr *local)
{
	msg->ep.local = *local;
	msg->ep.max_size =
		braid_min(msg->ep.max_size, local->port_attr.max_msg_sz);
	msg->fast_limit =
		braid_min(msg->ep.max_size, braid_params.stripe_min - 1);
	braid_route_scope(local, &msg->source);
}

static int bind_source(struct braid_msg_ep *msg)
{
	struct braid_error error;
	int ret;

	if (!msg->source.sa.sa_family)
		msg->source.sa.sa_family = msg->dest.sa.sa_family
						   ? msg->dest.sa.sa_family
						   : AF_INET;
	braid_control_lock();
	braid_cm_id_close(&msg->bound);
	ret = braid_cm_id_bind(&msg->bound, RDMA_PS_TCP, &msg->source,
			       braid_msg_on_idle_id, &error);
	if (!ret && !braid_addr_is_any(&msg->source))
		ret = braid_cm_id_check(msg->bound.id, msg->ep.device, &error);
	if (ret)
		braid_cm_id_close(&msg->bound);
	braid_control_unlock();
	return ret ? braid_error_refuse(&error) : 0;
}

static int rename_to(struct braid_msg_ep *msg, const union braid_addr *addr)
{
	struct braid_error error;
	struct braid_port_addr local;

	if (msg->started || msg->called)
		return braid_refuse(FI_EOPBADSTATE,
				    "the endpoint's address is fixed by now");
	if (braid_check_source(msg->ep.device, addr, &local, &error))
		return braid_error_refuse(&error);
	msg->source = *addr;
	if (!braid_addr_is_any(addr))
		braid_msg_locate(msg, &local);
	return bind_source(msg);
}

static int msg_setname(struct fid *fid, void *from, size_t len)
{
	struct braid_msg_ep *msg = msg_of(fid);
	union braid_addr addr;
	int ret = braid_addr_read(&addr, from, len);

	if (ret)
		return ret;
	braid_ep_lock(&msg->ep);
	ret = rename_to(msg, &addr);
	braid_worker_unlock(msg->ep.worker);
	return ret;
}

/* A caller learns its port when the control thread has resolved the address. */
static uint16_t await_port(const struct braid_conn *conn)
{
	uint16_t port;

	braid_control_lock();
	while (!(port = conn->cm.source_port) &&
	       conn->cm.state != BRAID_CM_DOWN) {
		braid_control_unlock();
		usleep(PORT_PAUSE_US);
		braid_control_lock();
	}
	braid_control_unlock();
	return port;
}

static int msg_getname(struct fid *fid, void *to, size_t *len)
{
	struct braid_msg_ep *msg = msg_of(fid);
	union braid_addr name;
	bool dialled;
	int ret = 0;

	braid_ep_lock(&msg->ep);
	if (!msg->started && !msg->called && !braid_addr_port(&msg->source))
		ret = bind_source(msg);
	name = msg->source;
	dialled = msg->started && !msg->called;
	braid_worker_unlock(msg->ep.worker);

	if (dialled && !braid_addr_port(&name))
		braid_addr_set_port(&name, await_port(&msg->conn));
	return ret ? ret
		   : braid_addr_export_as(&name,
					  braid_domain_format(msg->ep.domain),
					  to, len);
}

static int msg_getpeer(struct fid_ep *fid, void *to, size_t *len)
{
	struct braid_msg_ep *msg = msg_of(&fid->fid);

	if (!msg->started && !msg->called)
		return braid_refuse(FI_ENOTCONN,
				    "the endpoint has no peer yet");
	return braid_addr_export_as(
		&msg->dest, braid_domain_format(msg->ep.domain), to, len);
}

int braid_msg_check_data(const void *data, size_t len)
{
	if (len > BRAID_USER_DATA_SIZE || (len && !data))
		return braid_refuse(
			FI_EINVAL,
			"the connection data is NULL, or its %zu bytes are over the limit of %d",
			len, BRAID_USER_DATA_SIZE);
	return 0;
}

/* After this, every failure is an event. */
static int start(struct braid_msg_ep *msg, bool accepts, const void *data,
		 size_t len)
{
	int ret = braid_msg_check_data(data, len);

	if (ret)
		return ret;
	if (msg->started || msg->called != accepts)
		return braid_refuse(
			FI_EOPBADSTATE,
			"an endpoint accepts the request that it was made for, or else connects, once");
	if (braid_conn_has_failed(&msg->conn))
		return braid_async_check(msg->ep.device);
	if (!msg->ep.eq && !msg->ep.domain->eq)
		return braid_refuse(FI_ENOEQ,
				    "the endpoint has no event queue");
	ret = braid_ep_enable(&msg->ep);
	if (ret)
		return ret;
	if (!msg->connected)
		msg->connected = malloc(sizeof(*msg->connected));
	if (!msg->ended)
		msg->ended = malloc(sizeof(*msg->ended));
	if (!msg->connected || !msg->ended)
		return braid_refuse(FI_ENOMEM,
				    "no memory for the connection's events");
	if (msg->ep.lanes > 1 && !msg->ep.device->iwarp &&
	    (!accepts || msg->call.cm_data.lanes > 1)) {
		ret = braid_rndv_open(&msg->conn);
		if (ret)
			return ret;
		msg->rndv->got = braid_msg_pulled;
	}
	braid_conn_watch(&msg->conn);
	msg->started = msg->ep.lanes_fixed = true;
	return 0;
}

static int choose_source(struct braid_msg_ep *msg, struct braid_error *error)
{
	uint16_t port = braid_addr_port(&msg->source);
	struct braid_port_addr local;
	int ret;

	if (!braid_addr_is_any(&msg->source))
		return braid_check_peer(&msg->ep.local, &msg->dest, error);
	ret = braid_check_path(msg->ep.device, &msg->source, &msg->dest, &local,
			       error);
	if (ret)
		return ret;
	msg->source = local.addr;
	braid_addr_set_port(&msg->source, port);
	braid_msg_locate(msg, &local);
	return 0;
}

static void dial(struct braid_msg_ep *msg, const void *data, size_t len)
{
	struct braid_cm_conn *cm = &msg->conn.cm;
	struct braid_error error;
	int ret = choose_source(msg, &error);

	braid_route_scope(&msg->ep.local, &msg->dest);
	braid_control_lock();
	cm->paths.list[0] = (struct braid_path){ msg->source, msg->dest };
	if (msg->bound.id)
		braid_cm_lane_take(cm->lanes[0], &msg->bound);
	if (ret)
		braid_cm_disconnect(cm, &error);
	else
		braid_cm_dial(cm, data, len);
	braid_control_unlock();
}

static int msg_connect(struct fid_ep *fid, const void *to, const void *data,
		       size_t len)
{
	struct braid_msg_ep *msg = msg_of(&fid->fid);
	union braid_addr dest = msg->dest;
	int ret = to || !dest.sa.sa_family
			  ? braid_addr_read(&dest, to, BRAID_ADDR_UNSIZED)
			  : 0;

	if (!ret)
		ret = braid_place_ep(&msg->ep);
	if (ret)
		return ret;
	braid_ep_lock(&msg->ep);
	ret = start(msg, false, data, len);
	if (!ret) {
		msg->dest = dest;
		dial(msg, data, len);
	}
	braid_worker_unlock(msg->ep.worker);
	return ret;
}

static void answer(struct braid_msg_ep *msg, const void *data, size_t len)
{
	struct braid_msg_call *call = &msg->call;
	struct braid_error error;

	braid_control_lock();
	if (call->cm.id) {
		braid_cm_accept(&msg->conn.cm, &call->cm, &call->asked,
				&call->cm_data, data, len);
	} else {
		braid_error_format(&error, FI_ECONNABORTED,
				   "the caller gave up before it was accepted");
		msg->conn.cm.paths.list[0].peer = call->peer;
		braid_cm_disconnect(&msg->conn.cm, &error);
	}
	braid_control_unlock();
}

static int msg_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct braid_msg_ep *msg = msg_of(&fid->fid);
	int ret = braid_place_ep(&msg->ep);

	if (ret)
		return ret;
	braid_ep_lock(&msg->ep);
	ret = start(msg, true, data, len);
	if (!ret)
		answer(msg, data, len);
	braid_worker_unlock(msg->ep.worker);
	return ret;
}

static bool owes_nothing(void *arg)
{
	struct braid_msg_ep *msg = arg;

	return braid_conn_has_failed(&msg->conn) ||
	       (!braid_farewell_is_due(&msg->conn) &&
		!braid_conn_holds_inject(&msg->conn) &&
		!(msg->rndv && braid_rndv_owes_ack(msg->rndv)));
}

void braid_msg_disconnect(struct braid_msg_ep *msg)
{
	braid_worker_linger(msg->ep.worker, owes_nothing, msg, LINGER_MS);
	braid_conn_purge(&msg->conn);
}

static int msg_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct braid_msg_ep *msg = msg_of(&fid->fid);

	if (flags)
		return braid_refuse(FI_EBADFLAGS, "fi_shutdown takes no flags");
	if (!msg->started)
		return braid_refuse(
			FI_EOPBADSTATE,
			"the endpoint has no connection to shut down");
	braid_ep_lock(&msg->ep);
	braid_msg_disconnect(msg);
	braid_worker_unlock(msg->ep.worker);
	return 0;
}

struct fi_ops_cm braid_msg_cm = {
	.size = sizeof(struct fi_ops_cm),
	.setname = msg_setname,
	.getname = msg_getname,
	.getpeer = msg_getpeer,
	.connect = msg_connect,
	.listen = braid_no_listen,
	.accept = msg_accept,
	.reject = braid_no_reject,
	.shutdown = msg_shutdown,
};
