/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's destinations, and the sends that wait for their look-ups. */
#include "dgram/dgram.h"
#include "util/iov.h"

static int dest_get(struct braid_dgram_ep *dgram, fi_addr_t addr,
		    struct braid_dgram_dest **dest)
{
	const struct braid_name *name;

	*dest = braid_peers_get(&dgram->ep.peers, addr);
	if (*dest)
		return 0;
	name = braid_av_name(dgram->ep.av, addr);
	if (!name)
		return -FI_EINVAL;
	if (braid_peers_reach(&dgram->ep.peers, addr))
		return -FI_ENOMEM;
	*dest = malloc(sizeof(**dest));
	if (!*dest)
		return braid_refuse(FI_ENOMEM, "no memory for a destination");
	**dest = (struct braid_dgram_dest){ .name = *name, .addr = addr };
	dgram->ep.peers.slots[addr] = *dest;
	return 0;
}

/* An address that was given as a node and a service is known once looked up. */
fi_addr_t braid_dgram_source(struct braid_dgram_ep *dgram,
			     const struct braid_name *name)
{
	for (struct braid_map_node *node =
		     braid_map_find(&dgram->resolved, braid_name_hash(name));
	     node; node = braid_map_next(node)) {
		const struct braid_dgram_dest *dest =
			container_of(node, struct braid_dgram_dest, node);

		if (braid_name_same(&dest->name, name))
			return dest->addr;
	}
	return braid_av_find(dgram->ep.av, name);
}

static void dest_free(struct braid_dgram_ep *dgram,
		      struct braid_dgram_dest *dest,
		      const struct braid_error *error)
{
	if (dest->lookup)
		braid_dgram_lookup_cancel(dest, error);
	if (dest->looked_up)
		braid_map_del(&dgram->resolved, &dest->node);
	braid_dgram_drop_handle(dgram, dest);
	free(dest);
}

void braid_dgram_forget(struct braid_peers *peers, void *peer,
			const struct braid_name *name)
{
	struct braid_error error;

	if (!peer)
		return;
	braid_error_format(&error, FI_ECANCELED,
			   "the address was removed from the address vector");
	dest_free(container_of(peers, struct braid_dgram_ep, ep.peers), peer,
		  &error);
}

void braid_dgram_dests_close(struct braid_dgram_ep *dgram)
{
	for (size_t i = 0; i < dgram->ep.peers.size; i++) {
		if (dgram->ep.peers.slots[i])
			dest_free(dgram, dgram->ep.peers.slots[i],
				  &dgram->error);
		dgram->ep.peers.slots[i] = NULL;
	}
	braid_dgram_sweep_handles(dgram);
	braid_map_fini(&dgram->handles);
	braid_map_fini(&dgram->resolved);
}

/*
 * Sends that wait for look-ups leave part of the queue to the peers that are
 * known, and those that share a look-up leave part to other look-ups.
 */
static bool may_wait(const struct braid_dgram_ep *dgram,
		     const struct braid_dgram_dest *dest)
{
	return dgram->waiting < dgram->sends.limit / 4 * (dest->lookup ? 2 : 3);
}

ssize_t braid_dgram_transmit(struct braid_ep *ep,
			     const struct braid_request *request)
{
	struct braid_dgram_ep *dgram = braid_dgram_of(ep);
	struct braid_dgram_dest *dest;
	struct braid_dgram_send *send;
	int ret;

	if (dgram->stopped)
		return braid_error_refuse(&dgram->error);
	ret = dest_get(dgram, request->peer, &dest);
	if (ret)
		return ret;
	send = dest->name.qp_num || may_wait(dgram, dest)
		       ? braid_bufpool_get(&dgram->sends)
		       : NULL;
	if (!send)
		return -FI_EAGAIN;
	send->context = request->context;
	send->flags = request->flags;
	send->imm = (uint32_t)request->data;
	send->len = (uint32_t)braid_iov_gather(send->data, request->iov,
					       request->count, 0, request->len);
	if (dest->name.qp_num)
		braid_dgram_dispatch(send, dest, NULL);
	else
		braid_dgram_look_up(dest, send);
	return 0;
}
