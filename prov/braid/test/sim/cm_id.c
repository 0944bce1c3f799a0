/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* rdma_cm's channels, events, addresses and port spaces. */
#include "cm.h"

#define FIRST_FREE_PORT 32768
#define MAX_BACKLOG 1024

struct channel {
	struct rdma_event_channel ibv;
	struct sim_queue queue;
	unsigned int ids;
};

struct braid_list sim_ids = { &sim_ids, &sim_ids };
struct braid_list sim_timed_ids = { &sim_timed_ids, &sim_timed_ids };
static struct braid_map port_holders;

int sim_cm_result(int error)
{
	if (error)
		errno = error;
	return error ? -1 : 0;
}

int sim_cm_refuses(const struct sim_id *id, const char *call)
{
	return id->state == SIM_REMOVED ? errno = ENODEV : sim_fails(call);
}

void sim_sockaddr(struct sockaddr_storage *addr, const union ibv_gid *ip,
		  __be16 port)
{
	struct sockaddr_in6 in6 = { AF_INET6, port, .sin6_scope_id = 0 };
	struct sockaddr_in in = { AF_INET, port, .sin_addr = { 0 } };

	memcpy(&in.sin_addr, &ip->raw[12], sizeof(in.sin_addr));
	memcpy(&in6.sin6_addr, ip->raw, sizeof(in6.sin6_addr));
	if (sim_is_ipv4(ip))
		memcpy(addr, &in, sizeof(in));
	else
		memcpy(addr, &in6, sizeof(in6));
}

static union ibv_gid ip_of(const struct sockaddr *addr)
{
	union ibv_gid ip = { .raw = { [10] = 0xff, 0xff } };

	if (addr->sa_family == AF_INET)
		memcpy(&ip.raw[12],
		       &((const struct sockaddr_in *)addr)->sin_addr, 4);
	else
		memcpy(ip.raw, &((const struct sockaddr_in6 *)addr)->sin6_addr,
		       sizeof(ip.raw));
	return ip;
}

static __be16 port_of(const struct sockaddr *addr)
{
	return ((const struct sockaddr_in *)addr)->sin_port;
}

static bool is_any(const struct sockaddr *addr)
{
	union ibv_gid ip = ip_of(addr);

	return addr->sa_family == AF_INET
		       ? !memcmp(&ip.raw[12], &in6addr_any, 4)
		       : !memcmp(ip.raw, &in6addr_any, sizeof(ip.raw));
}

/* An IPv6 wildcard covers IPv4 too. */
static bool covers(const struct sockaddr *bound, const struct sockaddr *addr)
{
	union ibv_gid ours = ip_of(bound), theirs = ip_of(addr);

	if (is_any(bound))
		return bound->sa_family == AF_INET6 ||
		       addr->sa_family == AF_INET;
	return !memcmp(ours.raw, theirs.raw, sizeof(ours.raw));
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list;
	int count = 0;
	SIM_LOCKED;

	if (sim_fails(__func__))
		return NULL;
	list = sim_new(SIM_LIST, (SIM_DEVICES + 1) * sizeof(void *));
	for (int i = 0; i < SIM_DEVICES; i++)
		if (!sim.devices[i].removed)
			list[count++] = &sim.devices[i].cm_context;
	if (num_devices)
		*num_devices = count;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	SIM_LOCKED;

	sim_delete(SIM_LIST, list);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel;
	SIM_LOCKED;

	if (sim_fails(__func__))
		return NULL;
	channel = sim_new(SIM_CM_CHANNEL, sizeof(*channel));
	sim_queue_open(&channel->queue);
	channel->ibv.fd = channel->queue.fd;
	return &channel->ibv;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	struct channel *own = SIM_OF(channel, channel);
	SIM_LOCKED;

	SIM_REQUIRE(!own->ids, "a CM channel is destroyed before its ids");
	sim_queue_close(&own->queue);
	sim_delete(SIM_CM_CHANNEL, own);
}

struct sim_cm_event *sim_cm_raise(struct sim_id *id,
				  enum rdma_cm_event_type type, int status)
{
	struct sim_cm_event *event = sim_alloc(sizeof(*event));

	SIM_REQUIRE(id->ibv.channel, "an id with no channel can only be bound");
	event->head.about = id;
	event->ibv = (struct rdma_cm_event){ .id = &id->ibv,
					     .event = type,
					     .status = status };
	sim_queue_push(&SIM_OF(id->ibv.channel, channel)->queue, &event->head);
	return event;
}

/* A request counts as an event of its listener. */
static struct sim_id *owner_of(struct rdma_cm_event *event)
{
	return SIM_OF(event->listen_id ? event->listen_id : event->id, sim_id);
}

int rdma_get_cm_event(struct rdma_event_channel *channel,
		      struct rdma_cm_event **event)
{
	SIM_LOCKED;
	struct sim_event *head =
		sim_queue_pop(&SIM_OF(channel, channel)->queue);
	struct sim_id *id;

	if (!head)
		return -1;
	*event = &container_of(head, struct sim_cm_event, head)->ibv;
	id = head->about;
	if (id->listener) {
		(*event)->listen_id = &id->listener->ibv;
		id->ibv.context = id->listener->ibv.context;
		id->listener->backlog++;
		id->listener = NULL;
		braid_list_del(&id->request);
	}
	owner_of(*event)->unacked++;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	SIM_LOCKED;

	sim_acked(&owner_of(event)->unacked, 1);
	free(SIM_OF(event, sim_cm_event));
	return 0;
}

static struct sim_id *new_id(struct rdma_event_channel *channel,
			     enum rdma_port_space ps)
{
	struct sim_id *id = sim_new(SIM_CM_ID, sizeof(*id));
	static uint32_t last_psn;

	id->ibv.channel = channel;
	id->ibv.ps = ps;
	id->ibv.qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
	id->psn = (last_psn += 4099) & 0xffffff;
	id->ack_timeout = 17;
	if (channel)
		SIM_OF(channel, channel)->ids++;
	braid_list_add(&sim_ids, &id->entry);
	braid_list_init(&id->timed);
	braid_list_init(&id->request);
	braid_list_init(&id->unread);
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id,
		   void *context, enum rdma_port_space ps)
{
	SIM_LOCKED;

	if (sim_fails(__func__))
		return -1;
	*id = &new_id(channel, ps)->ibv;
	(*id)->context = context;
	return 0;
}

static void delete_id(struct sim_id *id)
{
	braid_list_del(&id->entry);
	braid_list_del(&id->request);
	if (id->holds_port)
		braid_map_del(&port_holders, &id->by_port);
	if (!port_holders.count)
		braid_map_fini(&port_holders);
	sim_cm_hang_up(id);
	if (id->ibv.channel) {
		struct channel *channel = SIM_OF(id->ibv.channel, channel);

		sim_queue_forget(&channel->queue, id);
		sim_await_acks(&id->unacked, "a CM id");
		channel->ids--;
	}
	braid_list_del(&id->timed);
	sim_delete(SIM_CM_ID, id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	while (!braid_list_empty(&own->unread))
		delete_id(container_of(braid_list_pop(&own->unread),
				       struct sim_id, request));
	delete_id(own);
	return 0;
}

static union ibv_gid gid_of(const struct sim_port *port,
			    const struct sockaddr *addr)
{
	return sim_roce() ? ip_of(addr) : port->link_gid;
}

static void attach(struct sim_id *id, struct sim_port *port)
{
	struct rdma_addr *addr = &id->ibv.route.addr;

	id->port = port;
	id->ibv.verbs = &port->device->cm_context;
	id->ibv.port_num = port->num;
	addr->addr.ibaddr.sgid = gid_of(port, &addr->src_addr);
	addr->addr.ibaddr.pkey =
		htobe16(sim.profile->infiniband ? SIM_PKEY : 0xffff);
}

static bool aimed_apart(const struct sim_id *a, const struct sim_id *b)
{
	const struct sockaddr *ours = &a->ibv.route.addr.dst_addr;
	const struct sockaddr *theirs = &b->ibv.route.addr.dst_addr;

	return a->aimed && b->aimed &&
	       (port_of(ours) != port_of(theirs) || !covers(ours, theirs));
}

static uint64_t port_key(const struct sim_id *id, const struct sockaddr *addr)
{
	return (uint64_t)id->ibv.ps << 16 | port_of(addr);
}

static bool port_taken(const struct sim_id *id)
{
	const struct sockaddr *addr = &id->ibv.route.addr.src_addr;

	for (struct braid_map_node *node =
		     braid_map_find(&port_holders, port_key(id, addr));
	     node; node = braid_map_next(node)) {
		const struct sim_id *other =
			container_of(node, struct sim_id, by_port);
		const struct sockaddr *held = &other->ibv.route.addr.src_addr;

		if (!aimed_apart(id, other) &&
		    (covers(held, addr) || covers(addr, held)))
			return true;
	}
	return false;
}

static int bind_id(struct sim_id *id, const struct sockaddr *addr)
{
	struct rdma_addr *own = &id->ibv.route.addr;
	static unsigned int last_port;
	struct sim_port *port;
	union ibv_gid ip;

	if (id->state != SIM_IDLE)
		return EINVAL;
	if (addr->sa_family != AF_INET && addr->sa_family != AF_INET6)
		return EAFNOSUPPORT;
	ip = ip_of(addr);
	port = sim_port_of_ip(&ip);
	if (!port && !is_any(addr))
		return ENODEV;
	sim_sockaddr(&own->src_storage, &ip, port_of(addr));
	if (port_of(addr) && port_taken(id))
		return EADDRINUSE;
	for (int tries = 0; !own->src_sin.sin_port || port_taken(id); tries++) {
		if (tries == sim.faults.free_ports)
			return EADDRNOTAVAIL;
		own->src_sin.sin_port = htobe16(
			FIRST_FREE_PORT + last_port++ % sim.faults.free_ports);
	}
	if (port)
		attach(id, port);
	id->holds_port = true;
	braid_map_add(&port_holders, &id->by_port,
		      port_key(id, &own->src_addr));
	id->state = SIM_BOUND;
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	return sim_cm_refuses(own, __func__)
		       ? -1
		       : sim_cm_result(bind_id(own, addr));
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return port_of(&id->route.addr.src_addr);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__))
		return -1;
	if (own->state != SIM_BOUND)
		return sim_cm_result(EINVAL);
	if (sim.profile->iwarp &&
	    be16toh(rdma_get_src_port(id)) == sim.faults.tcp_port)
		return sim_cm_result(EADDRINUSE);
	own->backlog =
		backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	own->state = SIM_LISTENING;
	return 0;
}

static void aim(struct sim_id *id, struct sim_port *target)
{
	struct rdma_addr *addr = &id->ibv.route.addr;

	id->target = target;
	addr->addr.ibaddr.dgid = gid_of(target, &addr->dst_addr);
	id->path = (struct ibv_sa_path_rec){
		.dgid = addr->addr.ibaddr.dgid,
		.sgid = addr->addr.ibaddr.sgid,
		.dlid = htobe16(target->lid),
		.slid = htobe16(id->port->lid),
		.hop_limit = sim_roce() ? 64 : 0,
		.reversible = 1,
		.pkey = addr->addr.ibaddr.pkey,
		.mtu = sim.profile->mtu,
		.packet_life_time = 16,
	};
}

static void find_route(struct sim_id *id)
{
	id->path.traffic_class = id->tos;
	id->ibv.route.num_paths = !sim.profile->iwarp;
	id->ibv.route.path_rec = sim.profile->iwarp ? NULL : &id->path;
}

/* With no source, the host sends from the address that it sends to. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
		      struct sockaddr *dst_addr, int timeout_ms)
{
	struct sockaddr_in6 any = { .sin6_family = dst_addr->sa_family };
	struct rdma_addr *addr = &id->route.addr;
	struct sim_id *own = SIM_OF(id, sim_id);
	union ibv_gid ip = ip_of(dst_addr);
	SIM_LOCKED;
	struct sim_port *target = sim_port_of_ip(&ip);

	if (!src_addr || !src_addr->sa_family)
		src_addr = (struct sockaddr *)&any;
	if (own->state == SIM_IDLE) {
		sim_sockaddr(&addr->dst_storage, &ip, port_of(dst_addr));
		own->aimed = !port_of(src_addr);
	}
	if (sim_cm_refuses(own, __func__) ||
	    (own->state == SIM_IDLE && sim_cm_result(bind_id(own, src_addr))))
		return -1;
	if (own->state != SIM_BOUND ||
	    addr->src_addr.sa_family != dst_addr->sa_family)
		return sim_cm_result(EINVAL);
	sim_sockaddr(&addr->dst_storage, &ip, port_of(dst_addr));
	if (!sim_port_works(target) || (own->port && !own->port->up)) {
		sim_cm_raise(own, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
		return 0;
	}
	if (!own->port) {
		sim_sockaddr(&addr->src_storage, &ip, rdma_get_src_port(id));
		attach(own, target);
	}
	aim(own, target);
	own->state = SIM_ADDR_RESOLVED;
	sim_cm_raise(own, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	if (sim_cm_refuses(own, __func__))
		return -1;
	if (own->state != SIM_ADDR_RESOLVED)
		return sim_cm_result(EINVAL);
	find_route(own);
	own->state = SIM_ROUTE_RESOLVED;
	sim_cm_raise(own, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval,
		    size_t optlen)
{
	struct sim_id *own = SIM_OF(id, sim_id);
	SIM_LOCKED;

	SIM_REQUIRE(level == RDMA_OPTION_ID && optlen == 1 &&
			    (optname == RDMA_OPTION_ID_TOS ||
			     optname == RDMA_OPTION_ID_ACK_TIMEOUT),
		    "CM option %d is not simulated", optname);
	if (sim_cm_refuses(own, __func__))
		return -1;
	*(optname == RDMA_OPTION_ID_TOS ? &own->tos : &own->ack_timeout) =
		*(uint8_t *)optval;
	return 0;
}

static struct sim_id *find_listener(const struct sim_id *caller)
{
	const struct sockaddr *to = &caller->ibv.route.addr.dst_addr;

	for (struct braid_map_node *node =
		     braid_map_find(&port_holders, port_key(caller, to));
	     node; node = braid_map_next(node)) {
		struct sim_id *id = container_of(node, struct sim_id, by_port);
		const struct sockaddr *bound = &id->ibv.route.addr.src_addr;

		if (id->state == SIM_LISTENING && covers(bound, to))
			return id;
	}
	return NULL;
}

struct sim_id *sim_cm_spawn(struct sim_id *caller, bool *listens)
{
	struct sim_id *id, *listener = find_listener(caller);

	*listens = listener != NULL;
	if (!listener || !listener->backlog)
		return NULL;
	listener->backlog--;
	id = new_id(listener->ibv.channel, listener->ibv.ps);
	id->listener = listener;
	braid_list_add(&listener->unread, &id->request);
	id->passive = true;
	id->tos = caller->tos;
	id->ibv.route.addr.src_storage = caller->ibv.route.addr.dst_storage;
	id->ibv.route.addr.dst_storage = caller->ibv.route.addr.src_storage;
	attach(id, caller->target);
	aim(id, caller->port);
	find_route(id);
	return id;
}

void sim_cm_remove_device(struct sim_device *device)
{
	braid_list_for_each(node, &sim_ids) {
		struct sim_id *id = SIM_ENTRY(node, sim_id);

		if (!id->port || id->port->device != device || !id->ibv.channel)
			continue;
		sim_cm_hang_up(id);
		id->state = SIM_REMOVED;
		id->give_up = 0;
		sim_cm_raise(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	}
}
