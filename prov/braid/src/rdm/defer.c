/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queue of a connection's deferred requests. */
#include "rdm/defer.h"

#include "util/iov.h"

struct deferred {
	struct braid_list entry;
	struct braid_request request;
	struct iovec iov[BRAID_IOV_LIMIT];
	void *descs[BRAID_IOV_LIMIT];
	struct braid_atomic atomic;
	char bytes[]; /* the request's, and then those that it compares */
};

/* Programs may rely on an atomic's operands being copied in the call. */
static bool keeps_bytes(const struct braid_request *request)
{
	return request->flags & FI_INJECT || request->atomic;
}

/* Makes a vector one element, at `to`, with the same bytes. */
static char *keep_bytes(char *to, struct iovec *iov, size_t *count)
{
	size_t len = braid_iov_len(iov, *count);

	if (*count) {
		braid_iov_gather(to, iov, *count, 0, len);
		*iov = (struct iovec){ to, len };
		*count = 1;
	}
	return to + len;
}

static void copy(struct deferred *deferred, const struct braid_request *request)
{
	struct braid_vector *compare = &deferred->atomic.compare;

	deferred->request = *request;
	deferred->request.flags &= ~FI_MORE;
	deferred->request.iov = deferred->iov;
	deferred->request.desc = deferred->descs;
	for (size_t i = 0; i < request->count; i++) {
		deferred->iov[i] = request->iov[i];
		deferred->descs[i] = braid_request_mr(request, i);
	}
	if (request->atomic) {
		deferred->atomic = *request->atomic;
		deferred->request.atomic = &deferred->atomic;
	}
	if (!keeps_bytes(request))
		return;
	deferred->request.desc = NULL;
	keep_bytes(keep_bytes(deferred->bytes, deferred->iov,
			      &deferred->request.count),
		   compare->iov, &compare->count);
}

static ssize_t insert(struct braid_rdm_conn *conn,
		      const struct braid_request *request,
		      struct braid_list *before)
{
	size_t kept = keeps_bytes(request)
			      ? request->len * (request->atomic ? 2 : 1)
			      : 0;
	struct deferred *deferred = calloc(1, sizeof(*deferred) + kept);

	if (!deferred)
		return braid_refuse(FI_ENOMEM, "no memory to queue a request");
	copy(deferred, request);
	braid_list_add(before, &deferred->entry);
	conn->deferred_count++;
	conn->base.waits |= BRAID_WAIT_PEER;
	braid_rdm_conn_note_debt(conn);
	return 0;
}

ssize_t braid_defer(struct braid_rdm_conn *conn,
		    const struct braid_request *request)
{
	return insert(conn, request, &conn->deferred);
}

bool braid_defer_again(struct braid_rdm_conn *conn,
		       const struct braid_request *request,
		       struct braid_list *before)
{
	struct braid_request again = *request;

	again.flags &= ~FI_FENCE;
	braid_conn_schedule(&conn->base, 0);
	return !insert(conn, &again, before);
}

void braid_deferred_move(struct braid_rdm_conn *from, struct braid_rdm_conn *to)
{
	braid_list_add(&from->deferred, &to->deferred);
	braid_list_del(&from->deferred);
	to->deferred_count = from->deferred_count;
	from->deferred_count = 0;
	braid_rdm_conn_note_debt(to);
	braid_rdm_conn_note_debt(from);
	braid_rdm_conn_gate(to);
}

const struct braid_request *braid_deferred_first(
	const struct braid_rdm_conn *conn)
{
	return &container_of(conn->deferred.next, struct deferred, entry)
			->request;
}

void braid_deferred_drop(struct braid_rdm_conn *conn,
			 const struct braid_error *error)
{
	if (error)
		braid_ep_sent(&conn->rdm->ep,
			      braid_deferred_first(conn)->context,
			      braid_deferred_first(conn)->flags, error);
	free(container_of(braid_list_pop(&conn->deferred), struct deferred,
			  entry));
	conn->deferred_count--;
	braid_rdm_conn_gate(conn);
	braid_rdm_conn_note_debt(conn);
}

void braid_deferred_fail(struct braid_rdm_conn *conn,
			 const struct braid_error *error)
{
	while (conn->deferred_count)
		braid_deferred_drop(conn, error);
}

/* The requests behind a fence rely on it too, so the next one takes it over. */
bool braid_deferred_cancel(struct braid_rdm_conn *conn, const void *context,
			   const struct braid_error *error)
{
	braid_list_for_each(pos, &conn->deferred) {
		const struct braid_request *request =
			&container_of(pos, struct deferred, entry)->request;

		if (request->context != context || !(request->flags & FI_SEND))
			continue;
		if (pos->next != &conn->deferred)
			container_of(pos->next, struct deferred, entry)
				->request.flags |= request->flags & FI_FENCE;
		braid_list_del(pos);
		braid_list_add(conn->deferred.next, pos);
		braid_deferred_drop(conn, error);
		return true;
	}
	return false;
}
