/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Pairs the ports of two ends, and chooses among the pairs. */
#include "cm/path.h"

#include "device/route.h"
#include "util/params.h"

/* Of a flow label, these bits become the low ones of the UDP source port. */
#define FLOW_MASK 0x3fff
/* A label of 0 would leave the choice to the driver. */
#define FLOW_SET 0x80000

static bool spreads(const struct braid_cm_conn *conn)
{
	return braid_params.spread_ports &&
	       (!conn->resumes || conn->remote.features & BRAID_FEATURE_SPREAD);
}

static bool scan_ports(const struct braid_cm_conn *conn,
		       struct braid_scan *scan)
{
	struct braid_error error;

	if (conn->ep->device->attr.phys_port_cnt == 1 ||
	    !(conn->lanes[0]->resumes || spreads(conn)))
		return false;
	if (!braid_scan_one(scan, conn->ep->device, &error))
		return true;
	braid_warn("the lanes stay on one port: %s", error.data);
	return false;
}

static uint64_t port_bit(uint8_t port)
{
	return 1ULL << (port % 64);
}

static bool is_candidate(const struct braid_cm_conn *conn,
			 const struct braid_port_addr *local, uint64_t used)
{
	return !(used & port_bit(local->port)) &&
	       braid_port_addr_active(local) &&
	       !braid_addr_is_link_local(&local->addr) &&
	       local->addr.sa.sa_family ==
		       conn->paths.list[0].source.sa.sa_family;
}

void braid_paths_offer(const struct braid_cm_conn *conn,
		       struct braid_cm_data *cm_data)
{
	uint64_t used = port_bit(conn->lanes[0]->port);
	struct braid_scan scan;
	size_t count = 0;

	if (!scan_ports(conn, &scan))
		return;
	for (size_t i = 0; i < scan.local_count && count < BRAID_OTHER_PORTS;
	     i++) {
		if (is_candidate(conn, &scan.locals[i], used)) {
			used |= port_bit(scan.locals[i].port);
			cm_data->others[count++] =
				braid_addr_ip(&scan.locals[i].addr);
		}
	}
	braid_scan_free(&scan);
}

static void add(struct braid_paths *paths, struct braid_path path, uint8_t port)
{
	paths->ports[paths->count] = port;
	paths->list[paths->count++] = path;
}

/* Adds a path to `peer` from a port that has none yet, if one reaches it. */
static void add_from_other(struct braid_cm_conn *conn,
			   const struct braid_scan *scan,
			   const union braid_addr *peer)
{
	uint64_t used = 0;

	for (size_t i = 0; i < conn->paths.count; i++)
		used |= port_bit(conn->paths.ports[i]);
	for (size_t i = 0; i < scan->local_count && !braid_addr_is_any(peer);
	     i++) {
		const struct braid_port_addr *local = &scan->locals[i];

		if (is_candidate(conn, local, used) &&
		    braid_route_reaches(local, peer)) {
			add(&conn->paths,
			    (struct braid_path){ local->addr, *peer },
			    local->port);
			return;
		}
	}
}

/* A path that shares a port with the first is better than no second. */
void braid_paths_pair(struct braid_cm_conn *conn)
{
	struct braid_paths *paths = &conn->paths;
	struct braid_scan scan;
	bool scanned = scan_ports(conn, &scan);
	union braid_addr peer;

	paths->ports[0] = conn->lanes[0]->port;
	for (size_t i = 0; scanned && i < BRAID_OTHER_PORTS; i++) {
		braid_addr_from_ip(&peer, &conn->remote.others[i]);
		add_from_other(conn, &scan, &peer);
	}
	paths->spread = spreads(conn) ? paths->count : 1;

	braid_addr_from_ip(&peer, conn->remote.others);
	if (paths->count == 1 && !braid_addr_is_any(&peer) &&
	    braid_route_reaches(&conn->ep->local, &peer))
		add(paths, (struct braid_path){ paths->list[0].source, peer },
		    paths->ports[0]);
	if (!scanned)
		return;
	if (!braid_paths_avoid(conn, paths->ports[0]))
		add_from_other(conn, &scan, &paths->list[0].peer);
	braid_scan_free(&scan);
}

uint8_t braid_paths_find(const struct braid_cm_conn *conn,
			 const struct rdma_cm_id *id)
{
	union braid_addr source = braid_cm_id_local(id);
	union braid_addr peer = braid_cm_id_peer(id);
	uint8_t i = 0;

	while (i < conn->paths.count &&
	       !(braid_addr_same_ip(&conn->paths.list[i].source, &source) &&
		 braid_addr_same_ip(&conn->paths.list[i].peer, &peer)))
		i++;
	return i;
}

bool braid_paths_avoid(const struct braid_cm_conn *conn, uint8_t port)
{
	for (size_t i = 0; i < conn->paths.count; i++)
		if (conn->paths.ports[i] != port)
			return true;
	return false;
}

static struct braid_path to_join(const struct braid_cm_conn *conn,
				 unsigned int index)
{
	struct braid_path path = conn->paths.list[index];

	braid_addr_set_port(&path.source, 0);
	braid_addr_set_port(&path.peer, conn->remote.join_port);
	return path;
}

struct braid_path braid_paths_for_side(const struct braid_cm_conn *conn,
				       unsigned int turn)
{
	const struct braid_paths *paths = &conn->paths;

	return to_join(conn, paths->spread > 1 ? turn % paths->spread
					       : paths->current);
}

static bool is_down(const struct braid_cm_conn *conn, uint8_t port)
{
	struct ibv_port_attr attr;

	return !ibv_query_port(conn->ep->device->context, port, &attr) &&
	       attr.state != IBV_PORT_ACTIVE;
}

struct braid_path braid_paths_for_ordered(struct braid_cm_conn *conn,
					  bool suspect)
{
	struct braid_paths *paths = &conn->paths;
	unsigned int index = (paths->trying + suspect) % paths->count;

	for (size_t left = paths->count - 1U;
	     left && is_down(conn, paths->ports[index]); left--)
		index = (index + 1) % paths->count;
	paths->trying = (uint8_t)index;
	return to_join(conn, index);
}

/* The peer may have called over a path that this end did not know. */
void braid_paths_settle(struct braid_cm_conn *conn)
{
	const struct braid_cm_lane *lane = conn->lanes[0];
	struct braid_paths *paths = &conn->paths;
	uint8_t index = braid_paths_find(conn, lane->cm.id);

	if (index == paths->count) {
		paths->count -= paths->count == count_of(paths->list);
		index = paths->count;
		add(paths,
		    (struct braid_path){ braid_cm_id_local(lane->cm.id),
					 lane->peer },
		    lane->port);
	}
	paths->current = paths->trying = index;
}

/*
 * A connection's lanes count up in the four lowest bits, so that a hash of few
 * bits parts them too.  Each new lane of an index differs in the bits above.
 * After a detour lane 0 has the low bits of lane 1, whose path may be alive.
 */
void braid_paths_label(struct braid_cm_lane *lane)
{
	struct braid_paths *paths = &lane->conn->paths;
	uint32_t low, high;

	if (!paths->flow)
		paths->flow = (uint16_t)(lane->qp->qp_num * 2654435761U >> 16);
	low = (paths->flow + paths->detours + lane->index) % FI_BRAID_MAX_LANES;
	high = paths->flow / FI_BRAID_MAX_LANES + paths->labels[lane->index]++;
	lane->flow_label =
		FLOW_SET | ((high * FI_BRAID_MAX_LANES + low) & FLOW_MASK);
}
