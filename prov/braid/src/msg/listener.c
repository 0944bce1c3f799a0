/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Passive endpoints and the requests that they hear.  They belong to no domain,
 * so the control lock guards all of them.
 */
#include "api/locate.h"
#include "cm/reject.h"
#include "device/check.h"
#include "device/select.h"
#include "msg/msg.h"
#include "util/params.h"

#define BACKLOG 1024

struct listener {
	struct fid_pep fid;
	struct braid_list entry;
	struct braid_fabric *fabric;
	struct braid_eq *eq;
	struct fi_info *info;
	union braid_addr addr;
	struct braid_cm_id cm;
	bool listening;
	size_t backlog, waiting;
	struct braid_timer revalidate;
};

struct request {
	struct fid fid;
	struct braid_list entry;
	struct listener *listener;
	struct braid_msg_call call;
};

/* An info can outlive its handle, so a handle is looked up before use. */
static struct braid_list listeners = { &listeners, &listeners };
static struct braid_list requests = { &requests, &requests };

static struct listener *listener_of(struct fid *fid)
{
	return container_of(fid, struct listener, fid.fid);
}

static struct listener *find_listener(const struct fid *handle)
{
	braid_list_for_each(pos, &listeners)
		if (&container_of(pos, struct listener, entry)->fid.fid ==
		    handle)
			return container_of(pos, struct listener, entry);
	return NULL;
}

static struct request *find_request(const struct fid *handle)
{
	braid_list_for_each(pos, &requests)
		if (&container_of(pos, struct request, entry)->fid == handle)
			return container_of(pos, struct request, entry);
	return NULL;
}

void braid_msg_call_reject(struct braid_msg_call *call, const void *data,
			   size_t len)
{
	if (call->cm.id)
		braid_reject(call->cm.id, BRAID_REJECT_USER, data, len);
	braid_cm_id_close(&call->cm);
}

static void request_end(struct request *request, const void *data, size_t len)
{
	braid_msg_call_reject(&request->call, data, len);
	braid_list_del(&request->entry);
	request->listener->waiting--;
	free(request);
}

static int request_close(struct fid *fid)
{
	struct request *request;

	braid_control_lock();
	request = find_request(fid);
	if (request)
		request_end(request, NULL, 0);
	braid_control_unlock();
	return 0;
}

static struct fi_ops request_ops =
	BRAID_FID_OPS(request_close, braid_no_bind, braid_no_control);

static int find_port_addr(struct braid_msg_call *call,
			  struct braid_device *device, struct rdma_cm_id *id,
			  struct braid_error *error)
{
	const struct braid_port_addr *local = &call->own;

	if (braid_device_view(device, id->verbs, error) ||
	    braid_check_source(device, &call->local, &call->own, error))
		return -error->code;
	if (!braid_select_allows(local))
		return braid_error_set(
			error, FI_EACCES,
			"FI_BRAID_DEVICE or FI_BRAID_IFACE leaves out %s on %s",
			local->netdev, local->device.name);
	return 0;
}

static struct fi_info *describe_request(struct request *request,
					struct rdma_cm_id *id,
					struct braid_error *error)
{
	struct braid_msg_call *call = &request->call;
	struct braid_device device;
	struct fi_info *info;

	call->local = braid_cm_id_local(id);
	call->peer = braid_cm_id_peer(id);
	if (find_port_addr(call, &device, id, error))
		return NULL;
	info = fi_dupinfo(request->listener->info);
	if (!info ||
	    braid_info_locate(info, &device, &call->own,
			      &(struct braid_name){ .addr = call->local },
			      &(struct braid_name){ .addr = call->peer },
			      NULL)) {
		fi_freeinfo(info);
		braid_error_format(error, FI_ENOMEM,
				   "no memory for a request's info");
		return NULL;
	}
	info->handle = &request->fid;
	info->fabric_attr->api_version =
		request->listener->fabric->fid.api_version;
	return info;
}

static int report_request(struct listener *listener,
			  const struct rdma_cm_event *event,
			  const struct braid_cm_data *cm_data,
			  struct braid_error *error)
{
	struct request *request = calloc(1, sizeof(*request));
	struct braid_event *report = malloc(sizeof(*report));
	struct fi_info *info = NULL;

	braid_error_format(error, FI_ENOMEM, "no memory for a request");
	if (request && report) {
		request->listener = listener;
		info = describe_request(request, event->id, error);
	}
	if (!info) {
		free(request);
		free(report);
		return -FI_EOTHER;
	}
	braid_fid_init(&request->fid, FI_CLASS_CONNREQ, &request_ops, NULL);
	braid_cm_id_adopt(&request->call.cm, event->id, braid_msg_on_idle_id);
	request->call.asked = event->param.conn;
	request->call.cm_data = *cm_data;
	braid_list_add(&requests, &request->entry);
	listener->waiting++;
	braid_eq_report(listener->eq, report, &listener->fid.fid, FI_CONNREQ,
			info, cm_data->data, cm_data->data_len);
	return 0;
}

static void take_request(struct listener *listener,
			 const struct rdma_cm_event *event)
{
	struct braid_error error;
	struct braid_cm_data cm_data;

	if (!braid_request_read(event, BRAID_CM_DATA_MSG, &cm_data))
		return;
	if (listener->waiting >= listener->backlog)
		braid_error_format(
			&error, FI_EBUSY,
			"%zu requests are waiting for an answer (see FI_BACKLOG)",
			listener->waiting);
	else if (!report_request(listener, event, &cm_data, &error))
		return;
	braid_turn_away(event->id, BRAID_REJECT_BUSY, &error);
}

static void stop_listening(struct listener *listener,
			   const struct braid_error *error)
{
	struct braid_event *report =
		listener->listening ? malloc(sizeof(*report)) : NULL;

	braid_warn("the listener on %s has stopped: %s",
		   braid_addr_text(&listener->addr).s, error->data);
	braid_cm_id_close(&listener->cm);
	listener->listening = false;
	if (report)
		braid_eq_report_error(listener->eq, report, &listener->fid.fid,
				      error);
}

static void on_revalidate(struct braid_timer *timer)
{
	struct listener *listener =
		container_of(timer, struct listener, revalidate);
	struct braid_device device;
	struct braid_error error;
	struct braid_port_addr local;

	if (listener->cm.id && listener->cm.id->verbs &&
	    !braid_device_view(&device, listener->cm.id->verbs, &error) &&
	    braid_check_source(&device, &listener->addr, &local, &error) ==
		    -FI_EDOMAIN)
		stop_listening(listener, &error);
}

/* Only a listener on one address is tied to a device. */
static void on_event(struct braid_cm_id *cm, const struct rdma_cm_event *event)
{
	struct listener *listener = container_of(cm, struct listener, cm);
	struct braid_error error;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(listener, event);
	} else if (event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
		braid_timer_start(&listener->revalidate, BRAID_REVALIDATE_MS);
	} else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		braid_error_format(&error, FI_ENODEV,
				   "its device is being removed");
		stop_listening(listener, &error);
	}
}

static int bind_address(struct listener *listener)
{
	struct braid_error error;

	if (!listener->cm.id &&
	    braid_cm_id_bind(&listener->cm, RDMA_PS_TCP, &listener->addr,
			     on_event, &error))
		return braid_error_refuse(&error);
	return 0;
}

bool braid_listener_address(const struct fid *handle, union braid_addr *addr)
{
	struct listener *listener;

	braid_control_lock();
	listener = find_listener(handle);
	if (listener)
		*addr = listener->addr;
	braid_control_unlock();
	return listener != NULL;
}

static int hand_over_request(struct request *request, struct braid_msg_ep *msg)
{
	struct braid_msg_call *call = &request->call;
	struct braid_error error;

	if (braid_check_device(msg->ep.device, &call->own.device, &call->local,
			       &error))
		return braid_error_refuse(&error);
	msg->call = *call;
	if (call->cm.id)
		braid_cm_id_move(&msg->call.cm, &call->cm,
				 braid_msg_on_idle_id);
	msg->called = true;
	msg->source = call->local;
	msg->dest = call->peer;
	braid_msg_locate(msg, &call->own);
	request_end(request, NULL, 0);
	return 0;
}

static int hand_over_address(struct listener *listener,
			     struct braid_msg_ep *msg)
{
	struct braid_error error;

	if (listener->listening)
		return braid_refuse(
			FI_EOPBADSTATE,
			"a passive endpoint that listens keeps its address");
	if (listener->cm.id && listener->cm.id->verbs &&
	    braid_cm_id_check(listener->cm.id, msg->ep.device, &error))
		return braid_error_refuse(&error);
	msg->source = listener->addr;
	if (listener->cm.id)
		braid_cm_id_move(&msg->bound, &listener->cm,
				 braid_msg_on_idle_id);
	return 0;
}

int braid_listener_hand_over(struct fid *handle, struct braid_msg_ep *msg)
{
	struct listener *listener;
	struct request *request;
	int ret;

	braid_control_lock();
	request = find_request(handle);
	listener = find_listener(handle);
	if (request)
		ret = hand_over_request(request, msg);
	else if (listener)
		ret = hand_over_address(listener, msg);
	else
		ret = braid_refuse(
			FI_EINVAL,
			"the info's handle has been used, or its passive endpoint closed");
	braid_control_unlock();
	return ret;
}

static int listener_setname(struct fid *fid, void *from, size_t len)
{
	struct listener *listener = listener_of(fid);
	union braid_addr addr;
	int ret = braid_addr_read(&addr, from, len);

	if (ret)
		return ret;
	braid_control_lock();
	if (listener->listening) {
		ret = braid_refuse(
			FI_EOPBADSTATE,
			"a passive endpoint that listens keeps its address");
	} else {
		braid_cm_id_close(&listener->cm);
		listener->addr = addr;
		ret = bind_address(listener);
	}
	braid_control_unlock();
	return ret;
}

static int listener_getname(struct fid *fid, void *to, size_t *len)
{
	struct listener *listener = listener_of(fid);
	int ret;

	braid_control_lock();
	ret = braid_addr_port(&listener->addr) ? 0 : bind_address(listener);
	if (!ret)
		ret = braid_addr_export_as(
			&listener->addr, listener->info->addr_format, to, len);
	braid_control_unlock();
	return ret;
}

static int listener_listen(struct fid_pep *fid)
{
	struct listener *listener = listener_of(&fid->fid);
	struct braid_error error;
	int ret;

	if (!listener->eq)
		return braid_refuse(FI_ENOEQ,
				    "the passive endpoint has no event queue");
	braid_control_lock();
	ret = bind_address(listener);
	if (!ret && !listener->listening &&
	    braid_cm_id_listen(&listener->cm, BACKLOG, &error))
		ret = braid_error_refuse(&error);
	listener->listening = !ret;
	braid_control_unlock();
	return ret;
}

static int listener_reject(struct fid_pep *fid, struct fid *handle,
			   const void *data, size_t len)
{
	struct request *request;
	int ret = braid_msg_check_data(data, len);

	if (ret)
		return ret;
	braid_control_lock();
	request = find_request(handle);
	if (request)
		request_end(request, data, len);
	braid_control_unlock();
	return request ? 0
		       : braid_refuse(
				 FI_EINVAL,
				 "the handle is not of a request that waits for an answer");
}

static int listener_getopt(struct fid *fid, int level, int name, void *to,
			   size_t *len)
{
	size_t size = BRAID_USER_DATA_SIZE;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return braid_addr_export(&size, sizeof(size), to, len);
}

static int listener_setopt(struct fid *fid, int level, int name,
			   const void *from, size_t len)
{
	return -FI_ENOPROTOOPT;
}

static ssize_t listener_cancel(struct fid *fid, void *context)
{
	return braid_refuse(FI_ENOSYS,
			    "a passive endpoint has nothing to cancel");
}

static int listener_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct listener *listener = listener_of(fid);

	if (!other || other->fclass != FI_CLASS_EQ || listener->eq)
		return braid_refuse(
			FI_EINVAL,
			"a passive endpoint binds one EQ and nothing else");
	listener->eq = container_of(other, struct braid_eq, fid.fid);
	listener->eq->users++;
	return 0;
}

static int listener_control(struct fid *fid, int command, void *arg)
{
	const int *backlog = arg;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1)
		return braid_refuse(FI_EINVAL,
				    "the backlog must be at least 1");
	braid_control_lock();
	listener_of(fid)->backlog = (size_t)*backlog;
	braid_control_unlock();
	return 0;
}

static int listener_close(struct fid *fid)
{
	struct listener *listener = listener_of(fid);

	braid_control_lock();
	braid_list_for_each_safe(pos, &requests)
		if (container_of(pos, struct request, entry)->listener ==
		    listener)
			request_end(container_of(pos, struct request, entry),
				    NULL, 0);
	braid_cm_id_close(&listener->cm);
	braid_timer_stop(&listener->revalidate);
	braid_list_del(&listener->entry);
	braid_control_unlock();
	if (listener->eq)
		braid_eq_unbind(listener->eq, fid);
	listener->fabric->users--;
	fi_freeinfo(listener->info);
	free(listener);
	return 0;
}

static struct fi_ops fid_ops =
	BRAID_FID_OPS(listener_close, listener_bind, listener_control);

static struct fi_ops_ep option_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = listener_cancel,
	.getopt = listener_getopt,
	.setopt = listener_setopt,
	.tx_ctx = braid_no_tx_ctx,
	.rx_ctx = braid_no_rx_ctx,
	.rx_size_left = braid_no_size_left,
	.tx_size_left = braid_no_size_left,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = listener_setname,
	.getname = listener_getname,
	.getpeer = braid_no_getpeer,
	.connect = braid_no_connect,
	.listen = listener_listen,
	.accept = braid_no_accept,
	.reject = listener_reject,
	.shutdown = braid_no_shutdown,
};

int braid_listener_open(struct braid_fabric *fabric, const struct fi_info *info,
			struct fid_pep **fid, void *context)
{
	union braid_addr addr = { .in6.sin6_family =
					  info->addr_format == FI_SOCKADDR_IN6
						  ? AF_INET6
						  : AF_INET };
	struct listener *listener;

	if (!info->domain_attr || !info->fabric_attr)
		return braid_refuse(FI_EINVAL, "the info lacks attributes");
	if (info->src_addr &&
	    braid_addr_read(&addr, info->src_addr, info->src_addrlen))
		return -FI_EINVAL;
	listener = calloc(1, sizeof(*listener));
	if (listener)
		listener->info = fi_dupinfo(info);
	if (!listener || !listener->info) {
		free(listener);
		return braid_refuse(FI_ENOMEM,
				    "no memory for a passive endpoint");
	}
	braid_fid_init(&listener->fid.fid, FI_CLASS_PEP, &fid_ops, context);
	listener->fid.ops = &option_ops;
	listener->fid.cm = &cm_ops;
	listener->addr = addr;
	listener->backlog = BACKLOG;
	listener->fabric = fabric;
	fabric->users++;
	braid_timer_init(&listener->revalidate, on_revalidate);
	braid_control_lock();
	braid_list_add(&listeners, &listener->entry);
	braid_control_unlock();
	*fid = &listener->fid;
	return 0;
}
