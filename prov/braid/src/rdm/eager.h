/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Receiving a message that is one plain packet, whenever its receive came. */
#ifndef BRAID_RDM_EAGER_H
#define BRAID_RDM_EAGER_H

#include "rdm/rx_pool.h"
#include "util/iov.h"

/* Whether a packet's bytes are all of a message that wants no answer. */
static BRAID_INLINE bool braid_eager_is_plain(
	const struct braid_packet_header *header, size_t size)
{
	return !(header->flags & ~BRAID_PACKET_CQ_DATA) &&
	       size - sizeof(*header) <= BRAID_EAGER_SIZE;
}

/*
 * Reports a plain message that its receive has room for.  `entry` has the
 * length and what the receive says, and the peer is current.  False if the
 * completion is one for braid_ep_received().
 */
static BRAID_INLINE bool braid_eager_report(
	struct braid_ep *ep, const struct braid_peer *peer,
	const struct braid_packet_header *header,
	struct fi_cq_tagged_entry entry)
{
	entry.flags |=
		header->flags * (FI_REMOTE_CQ_DATA / BRAID_PACKET_CQ_DATA);
	entry.data = le64toh(header->data);
	entry.tag = entry.flags & FI_TAGGED ? le64toh(header->tag) : 0;
	return braid_cq_try_write(ep->rx.fast_cq, entry, peer->reported);
}

#endif
