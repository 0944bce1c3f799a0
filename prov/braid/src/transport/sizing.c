/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Derives the sizes of striping from the port's bandwidth-delay product. */
#include "transport/sizing.h"

#include "util/params.h"

/* No device reports a round trip, so this is that of a one-switch fabric. */
#define ROUND_TRIP_US 3
/* The host may post no stripe for as long as a registration takes. */
#define HOST_BUSY_US 30
#define WINDOW_US (HOST_BUSY_US + ROUND_TRIP_US)
/* A transfer that lasts so many round trips loses under 5% to one more. */
#define ROUND_TRIPS_TO_HIDE_ONE 24

/* A lane's share of a long transfer is cut into this many stripes. */
#define STRIPES_PER_LANE 8
#define SMALLEST_STRIPE 4096
#define LARGEST_STRIPE (1 << 20) /* unless the port's speed calls for more */

static size_t bytes_in(const struct braid_conn *conn, size_t us)
{
	return braid_port_addr_mbits(&conn->ep->local) * us / 8;
}

static size_t share_of(size_t len, size_t lanes)
{
	return (len + lanes - 1) / lanes;
}

/* The length of a request that keeps the port busy for at least so long. */
static size_t lasting(const struct braid_conn *conn, size_t us)
{
	return braid_max(braid_min(braid_params.stripe_min, BRAID_STRIPE_MIN),
			 bytes_in(conn, us));
}

size_t braid_sizing_window(const struct braid_conn *conn)
{
	return bytes_in(conn, WINDOW_US);
}

size_t braid_sizing_threshold(const struct braid_conn *conn)
{
	if (braid_params.stripe_min_is_set)
		return braid_params.stripe_min;
	return braid_max(
		braid_params.stripe_min,
		bytes_in(conn, ROUND_TRIPS_TO_HIDE_ONE * ROUND_TRIP_US));
}

/* A user who sets the threshold wants all lanes used from that length. */
size_t braid_sizing_lead(const struct braid_conn *conn, size_t len)
{
	if (braid_params.stripe_min_is_set)
		len = share_of(len, braid_conn_active_lanes(conn));
	return braid_min(len, lasting(conn, ROUND_TRIP_US));
}

size_t braid_sizing_stripe(const struct braid_conn *conn, size_t len,
			   size_t lead)
{
	size_t largest = conn->ep->local.port_attr.max_msg_sz;
	size_t lanes, full, held, stripe;

	if (len < braid_params.stripe_min && len <= LARGEST_STRIPE)
		return largest;
	lanes = braid_conn_active_lanes(conn);
	full = lasting(conn, WINDOW_US);
	held = BRAID_STRIPES_IN_FLIGHT * full;
	largest = braid_min(braid_max(held, LARGEST_STRIPE), largest);
	if (lanes == 1 || len < braid_params.stripe_min)
		return largest;

	/* A share that its lane would be given all at once is left whole. */
	stripe = share_of(len, lanes);
	if (stripe > held)
		stripe = braid_max(stripe / STRIPES_PER_LANE, full);

	/* What a long lead leaves is divided among the side lanes. */
	if (lead)
		stripe = braid_min(stripe,
				   braid_max(share_of(len - lead, lanes - 1),
					     SMALLEST_STRIPE));
	return braid_min(stripe, largest);
}
