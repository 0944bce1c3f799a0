/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device lists, contexts, queries and asynchronous events. */
#include <endian.h>

#include "internal.h"

#undef ibv_query_port

struct async_event {
	struct sim_event head;
	struct ibv_async_event ibv;
};

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list;
	int count = 0;
	SIM_LOCKED;

	if (sim_fails(__func__))
		return NULL;
	list = sim_new(SIM_LIST, (SIM_DEVICES + 1) * sizeof(void *));
	for (int i = 0; i < SIM_DEVICES; i++)
		if (!sim.devices[i].removed)
			list[count++] = &sim.devices[i].ibv;
	if (num_devices)
		*num_devices = count;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	SIM_LOCKED;

	sim_delete(SIM_LIST, list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

int ibv_get_device_index(struct ibv_device *device)
{
	return SIM_OF(device, sim_device)->index;
}

/* Both devices have the same, as the members of a bond can. */
__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(0x0200000000000001);
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct sim_context *context;
	SIM_LOCKED;

	if (sim_refuses(&SIM_OF(device, sim_device)->cm_context, __func__))
		return NULL;
	context = sim_new(SIM_CONTEXT, sizeof(*context));
	sim_queue_open(&context->async);
	context->ibv = (struct ibv_context){
		.device = device,
		.ops = { .alloc_mw = sim.profile->windows ? sim_alloc_mw : NULL,
			 .bind_mw = sim_bind_mw,
			 .dealloc_mw = sim_dealloc_mw,
			 .poll_cq = sim_poll_cq,
			 .req_notify_cq = sim_req_notify_cq,
			 .post_srq_recv = sim_post_srq_recv,
			 .post_send = sim_post_send,
			 .post_recv = sim_post_recv },
		.cmd_fd = -1,
		.async_fd = context->async.fd,
		.num_comp_vectors = 1,
	};
	braid_list_add(&sim.contexts, &context->entry);
	return &context->ibv;
}

int ibv_close_device(struct ibv_context *context)
{
	struct sim_context *own = SIM_OF(context, sim_context);
	SIM_LOCKED;

	SIM_REQUIRE(!own->users, "a context is closed with %u objects in it",
		    own->users);
	braid_list_del(&own->entry);
	sim_queue_close(&own->async);
	sim_delete(SIM_CONTEXT, own);
	return 0;
}

int ibv_query_device(struct ibv_context *context,
		     struct ibv_device_attr *device_attr)
{
	SIM_LOCKED;
	const struct sim_profile *profile = sim.profile;

	if (sim_refuses(context, __func__))
		return errno;
	*device_attr = (struct ibv_device_attr){
		.fw_ver = "1.0",
		.node_guid = ibv_get_device_guid(context->device),
		.vendor_id = profile->vendor_id,
		.vendor_part_id = profile->max_inline,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = 4096,
		.max_qp = 65536,
		.max_qp_wr = profile->max_wr,
		.device_cap_flags =
			(profile->iwarp ? 0 : IBV_DEVICE_RC_RNR_NAK_GEN) |
			(profile->windows || profile->claims_windows
				 ? IBV_DEVICE_MEM_WINDOW
				 : 0) |
			(profile->migration ? IBV_DEVICE_AUTO_PATH_MIG : 0),
		.max_sge = profile->max_sge,
		.max_sge_rd = profile->iwarp ? 1 : profile->max_sge,
		.max_cq = 65536,
		.max_cqe = profile->max_cqe,
		.max_mr = 65536,
		.max_pd = 65536,
		.max_qp_rd_atom = profile->max_rd_atom,
		.max_qp_init_rd_atom = profile->max_rd_atom,
		.atomic_cap = profile->iwarp || profile->no_atomics
				      ? IBV_ATOMIC_NONE
				      : IBV_ATOMIC_HCA,
		.max_mw = profile->windows ? 65536 : 0,
		.max_ah = profile->iwarp ? 0 : 65536,
		.max_srq = profile->no_srq ? 0 : 65536,
		.max_srq_wr = profile->max_wr,
		.max_srq_sge = profile->max_sge,
		.max_pkeys = profile->infiniband ? 2 : 1,
		.phys_port_cnt = profile->ports,
	};
	return 0;
}

/* The codes are those of ibv_query_port(3): 1 or 4 links, of EDR or NDR. */
static void report_speed(struct ibv_port_attr *attr)
{
	unsigned int gbits = sim.clock.figures.port_gbits;

	SIM_REQUIRE(!gbits || gbits == 25 || gbits == 100 || gbits == 400,
		    "a port has 25, 100 or 400 Gbit/s, not %u", gbits);
	attr->active_width = gbits >= 100 ? 2 : 1;
	attr->active_speed = gbits == 400 ? 128 : 32;
}

/* With no extended context, the header's inline call comes here. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	SIM_LOCKED;
	const struct sim_port *port = sim_port(sim_device(context), port_num);
	bool infiniband = sim.profile->infiniband;

	if (!port)
		return EINVAL;
	if (sim_refuses(context, __func__))
		return errno;
	*(struct ibv_port_attr *)port_attr = (struct ibv_port_attr){
		.state = port->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = sim.profile->mtu,
		.gid_tbl_len = SIM_GIDS,
		.max_msg_sz = sim.profile->mana ? 0 : 1 << 30,
		.pkey_tbl_len = infiniband ? 2 : 1,
		.lid = port->lid,
		.phys_state = port->up ? 5 : 3,
		.link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND
					 : IBV_LINK_LAYER_ETHERNET,
	};
	report_speed((struct ibv_port_attr *)port_attr);
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context,
			     struct ibv_gid_entry *entries, size_t max_entries,
			     uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry entry;
	size_t count = 0;
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return -errno;
	for (int i = 0; i < sim.profile->ports * SIM_GIDS; i++) {
		if (!sim_gid(&sim_device(context)->ports[i / SIM_GIDS],
			     i % SIM_GIDS, &entry))
			continue;
		if (count == max_entries)
			return -EINVAL;
		entries[count++] = entry;
	}
	return (ssize_t)count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
		  union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return -1;
	*gid = sim_gid(&sim_device(context)->ports[port_num - 1], index, &entry)
		       ? entry.gid
		       : (union ibv_gid){ 0 };
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num,
		       __be16 pkey)
{
	SIM_LOCKED;

	if (sim_refuses(context, __func__))
		return -1;
	if (sim.profile->infiniband && be16toh(pkey) == SIM_PKEY)
		return SIM_PKEY_INDEX;
	return pkey == 0xffff ? 0 : -1;
}

static void raise_on(struct sim_context *context, void *about,
		     struct ibv_async_event ibv)
{
	struct async_event *event;

	if (sim_device(&context->ibv)->removed)
		return;
	event = sim_alloc(sizeof(*event));
	event->head.about = about;
	event->ibv = ibv;
	sim_queue_push(&context->async, &event->head);
}

void sim_raise_qp(struct sim_qp *qp, enum ibv_event_type type)
{
	raise_on(SIM_OF(qp->ibv.context, sim_context), qp,
		 (struct ibv_async_event){ .element.qp = &qp->ibv,
					   .event_type = type });
}

void sim_raise_srq_limit(struct sim_srq *srq)
{
	srq->limit = 0;
	raise_on(SIM_OF(srq->ibv.context, sim_context), srq,
		 (struct ibv_async_event){
			 .element.srq = &srq->ibv,
			 .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
}

void sim_raise(struct sim_device *device, enum ibv_event_type type,
	       unsigned int port)
{
	struct ibv_async_event event = { .element.port_num = (int)port,
					 .event_type = type };

	braid_list_for_each(node, &sim.contexts) {
		struct sim_context *context = SIM_ENTRY(node, sim_context);

		if (sim_device(&context->ibv) == device)
			raise_on(context, NULL, event);
	}
}

int ibv_get_async_event(struct ibv_context *context,
			struct ibv_async_event *event)
{
	SIM_LOCKED;
	struct sim_event *head =
		sim_queue_pop(&SIM_OF(context, sim_context)->async);

	if (!head)
		return -1;
	*event = container_of(head, struct async_event, head)->ibv;
	if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		((struct sim_srq *)head->about)->unacked++;
	else if (head->about)
		((struct sim_qp *)head->about)->unacked++;
	free(head);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	SIM_LOCKED;

	switch (event->event_type) {
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_DEVICE_FATAL:
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		sim_acked(&SIM_OF(event->element.srq, sim_srq)->unacked, 1);
		break;
	default:
		sim_acked(&SIM_OF(event->element.qp, sim_qp)->unacked, 1);
	}
}
