/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Turns an IP address and a port into an endpoint's full name, through
 * rdma_cm's UDP port space.  The control thread asks and answers.
 */
#include "dgram/dgram.h"
#include "util/params.h"

struct braid_dgram_lookup {
	struct braid_dgram_ep *dgram;
	struct braid_dgram_dest *dest;
	struct braid_list sends;
	struct braid_task task;

	/* Under the control lock until the task is posted. */
	struct braid_cm_id cm;
	struct braid_timer timer;
	union braid_addr source, peer;
	struct braid_name found;
	struct braid_error error;
};

void braid_dgram_answer(struct braid_cm_id *cm,
			const struct rdma_cm_event *event)
{
	struct braid_dgram_ep *dgram =
		container_of(cm, struct braid_dgram_ep, cm);
	uint8_t name[BRAID_NAME_SIZE];
	struct rdma_conn_param param = { .private_data = name,
					 .qp_num = dgram->name.qp_num };
	struct braid_cm_id request;

	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		braid_async_lose(dgram->ep.device, "it is being removed");
	} else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		param.private_data_len =
			(uint8_t)braid_name_encode(&dgram->name, name);
		braid_cm_id_adopt(&request, event->id, NULL);
		if (rdma_accept(request.id, &param))
			braid_warn("cannot answer a look-up: %s",
				   fi_strerror(errno));
		braid_cm_id_close(&request);
	}
}

static void hang_up(struct braid_dgram_lookup *lookup)
{
	braid_cm_id_close(&lookup->cm);
	braid_timer_stop(&lookup->timer);
}

static void conclude(struct braid_dgram_lookup *lookup)
{
	hang_up(lookup);
	braid_task_post(lookup->dgram->ep.worker, &lookup->task);
}

/* Returns 0 while the look-up goes on, 1 with the name, or a negative code. */
static int step(struct braid_dgram_lookup *lookup,
		const struct rdma_cm_event *event, struct braid_error *error)
{
	struct rdma_conn_param param = { .qp_num = lookup->dgram->name.qp_num };
	const struct rdma_ud_param *answer = &event->param.ud;
	struct rdma_cm_id *id = lookup->cm.id;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (braid_cm_id_check(id, lookup->dgram->ep.device, error))
			return -error->code;
		return rdma_resolve_route(id, (int)braid_params.timeout_ms)
			       ? braid_cm_error(error, "find a route to",
						&lookup->peer)
			       : 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return rdma_connect(id, &param)
			       ? braid_cm_error(error, "look up", &lookup->peer)
			       : 0;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (braid_name_import(&lookup->found, answer->private_data,
				      answer->private_data_len) ==
		    BRAID_NAME_SIZE)
			return 1;
		return braid_error_set(error, EPROTO,
				       "%s is not a braid endpoint",
				       braid_addr_text(&lookup->peer).s);
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return 0;
	default:
		if (event->event == RDMA_CM_EVENT_UNREACHABLE &&
		    event->status > 0)
			return braid_error_set(
				error, FI_ECONNREFUSED,
				"no DGRAM endpoint has the address %s",
				braid_addr_text(&lookup->peer).s);
		braid_cm_event_error(error, event, &lookup->peer);
		return -error->code;
	}
}

static void on_event(struct braid_cm_id *cm, const struct rdma_cm_event *event)
{
	struct braid_dgram_lookup *lookup =
		container_of(cm, struct braid_dgram_lookup, cm);
	int ret;

	if (braid_cm_timed_out(event)) {
		braid_cm_id_close(cm);
		ret = braid_cm_id_resolve(cm, RDMA_PS_UDP, lookup->source,
					  lookup->peer, on_event,
					  &lookup->error);
	} else {
		ret = step(lookup, event, &lookup->error);
	}
	if (ret)
		conclude(lookup);
}

static void on_timeout(struct braid_timer *timer)
{
	struct braid_dgram_lookup *lookup =
		container_of(timer, struct braid_dgram_lookup, timer);

	braid_error_format(&lookup->error, FI_ETIMEDOUT,
			   "%s did not answer a look-up (see FI_BRAID_TIMEOUT)",
			   braid_addr_text(&lookup->peer).s);
	conclude(lookup);
}

/* A failure is not remembered: the next send asks again. */
static void finish(struct braid_dgram_lookup *lookup,
		   const struct braid_error *error)
{
	struct braid_dgram_ep *dgram = lookup->dgram;

	for (; !braid_list_empty(&lookup->sends); dgram->waiting--)
		braid_dgram_dispatch(
			container_of(braid_list_pop(&lookup->sends),
				     struct braid_dgram_send, entry),
			lookup->dest, error);
	braid_worker_owe(dgram->ep.worker, &dgram->owes, dgram->waiting);
	lookup->dest->lookup = NULL;
	free(lookup);
}

static void run_task(struct braid_task *task)
{
	struct braid_dgram_lookup *lookup =
		container_of(task, struct braid_dgram_lookup, task);
	struct braid_dgram_dest *dest = lookup->dest;

	if (lookup->error.code) {
		braid_warn("%s", lookup->error.data);
		finish(lookup, &lookup->error);
		return;
	}
	dest->name = lookup->found;
	dest->name.addr = lookup->peer;
	dest->looked_up = true;
	braid_map_add(&lookup->dgram->resolved, &dest->node,
		      braid_name_hash(&dest->name));
	finish(lookup, NULL);
}

void braid_dgram_lookup_cancel(struct braid_dgram_dest *dest,
			       const struct braid_error *error)
{
	struct braid_dgram_lookup *lookup = dest->lookup;

	braid_control_lock();
	hang_up(lookup);
	braid_control_unlock();
	braid_task_cancel(lookup->dgram->ep.worker, &lookup->task);
	finish(lookup, error);
}

bool braid_dgram_lookups_done(void *dgram)
{
	return !((const struct braid_dgram_ep *)dgram)->waiting;
}

static void ask(struct braid_dgram_lookup *lookup)
{
	struct braid_error *error = &lookup->error;
	int ret = braid_dgram_check_peer(lookup->dgram, &lookup->peer, error);

	lookup->source = lookup->dgram->ep.local.addr;
	braid_control_lock();
	if (!ret)
		ret = braid_cm_id_resolve(&lookup->cm, RDMA_PS_UDP,
					  lookup->source, lookup->peer,
					  on_event, error);
	if (ret)
		conclude(lookup);
	else
		braid_timer_start(&lookup->timer, braid_params.connect_ms);
	braid_control_unlock();
}

void braid_dgram_look_up(struct braid_dgram_dest *dest,
			 struct braid_dgram_send *send)
{
	struct braid_dgram_lookup *lookup = dest->lookup;
	struct braid_error error;

	if (!lookup) {
		lookup = dest->lookup = calloc(1, sizeof(*lookup));
		if (!lookup) {
			braid_error_format(&error, FI_ENOMEM,
					   "no memory for a look-up");
			braid_dgram_dispatch(send, dest, &error);
			return;
		}
		lookup->dgram = send->dgram;

		lookup->dest = dest;
		lookup->peer = dest->name.addr;
		braid_list_init(&lookup->sends);
		braid_task_init(&lookup->task, run_task);
		braid_timer_init(&lookup->timer, on_timeout);
		ask(lookup);
	}
	braid_list_add(&lookup->sends, &send->entry);
	send->dgram->waiting++;
	braid_worker_owe(send->dgram->ep.worker, &send->dgram->owes, true);
}
