/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The process's join listeners, and its table of tokens. */
#include "cm/token.h"

#define BACKLOG 1024

/* One for each address family, on every device. */
static struct braid_join_listener {
	struct braid_cm_id cm;
	uint16_t port;
	size_t users;
} listeners[2];

static struct braid_map tokens;

int braid_token_listen(struct braid_token *token, sa_family_t family,
		       braid_cm_id_handler *handler, uint16_t *port,
		       struct braid_error *error)
{
	struct braid_join_listener *listener = &listeners[family == AF_INET6];
	union braid_addr any = { .in6.sin6_family = family };

	if (!listener->users) {
		if (braid_cm_id_bind(&listener->cm, RDMA_PS_TCP, &any, handler,
				     error) ||
		    braid_cm_id_listen(&listener->cm, BACKLOG, error)) {
			braid_cm_id_close(&listener->cm);
			return -error->code;
		}
		listener->port = braid_addr_port(&any);
	}
	listener->users += !token->listener;
	token->listener = listener;
	*port = listener->port;
	return 0;
}

void braid_token_publish(struct braid_token *token, uint64_t value)
{
	token->published = true;
	braid_map_add(&tokens, &token->node, value);
}

struct braid_token *braid_token_find(uint64_t value)
{
	struct braid_map_node *node = braid_map_find(&tokens, value);

	return node ? container_of(node, struct braid_token, node) : NULL;
}

void braid_token_end(struct braid_token *token)
{
	if (token->published)
		braid_map_del(&tokens, &token->node);
	if (!tokens.count)
		braid_map_fini(&tokens);
	if (token->listener && !--token->listener->users)
		braid_cm_id_close(&token->listener->cm);
	*token = (struct braid_token){ 0 };
}
