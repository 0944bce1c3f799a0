/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Joining two sides in one process, in one call or step by step. */
#ifndef FX_PAIR_H
#define FX_PAIR_H

#include <netinet/in.h>

#include "name.h"
#include "wait.h"

union fx_sockaddr {
	struct sockaddr sa;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* On MSG endpoints a connects and b accepts.  A pair must not be moved. */
struct fx_pair {
	struct fx_side a, b;
};

/* The text is a numeric address, with a scope if it is link-local. */
union fx_sockaddr fx_sockaddr(const char *text, uint16_t port);
size_t fx_sockaddr_len(const union fx_sockaddr *addr);
uint16_t fx_port(const union fx_sockaddr *addr);
/* The IP port in the name of any kind of endpoint. */
uint16_t fx_name_port(struct fid_ep *ep);
bool fx_same_host(const void *sockaddr, const char *text);

/* Opens side->pep on a free port, which it returns.  NULL is the wildcard. */
uint16_t fx_listen(struct fx_side *side, const char *node);

/* Opens side->ep for this destination, ready for fi_connect(). */
void fx_aim(struct fx_side *side, const union fx_sockaddr *to);

/* Opens side->ep and starts to connect it. */
void fx_dial(struct fx_side *side, const char *node, uint16_t port);

/* Opens side->ep for a request, ready for fi_accept(), and frees the info. */
void fx_adopt(struct fx_side *side, struct fi_info *request);

/* Accepts a request with a new side->ep; waits until both sides are up. */
void fx_accept(struct fx_side *side, struct fi_info *request);

/* Connects to the peer's listener, with a new endpoint on both sides. */
void fx_connect(struct fx_side *side, uint16_t port);

/* Makes the sides each other's peer, for progress and RMA. */
void fx_link(struct fx_side *a, struct fx_side *b);

/* From now on, waiting on this side drives no other: they compute. */
void fx_wait_alone(struct fx_side *side);

/* Inserts an endpoint's name into the side's address vector. */
fi_addr_t fx_insert(struct fx_side *side, struct fid_ep *ep);

/* Opens and links the sides; they have no endpoints yet. */
void fx_pair_prepare(struct fx_pair *pair, const struct fx_config *a,
		     const struct fx_config *b);

/* Gives prepared sides endpoints that reach each other. */
void fx_pair_join(struct fx_pair *pair);

void fx_pair_open(struct fx_pair *pair, const struct fx_config *config);
void fx_pair_close(struct fx_pair *pair);

#endif /* FX_PAIR_H */
