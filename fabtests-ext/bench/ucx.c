/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's transport over UCX's tagged calls.  scripts/bench
 * compiles it, against the release that it compares with.
 */
#include <rdma/fi_errno.h>
#include <ucp/api/ucp.h>

#include "../common/harness.h"
#include "count.h"

#define WORD sizeof(uint64_t)

const char count_modes[] = "rdm-tagged";

static ucp_context_h context;
static ucp_worker_h sender, receiver;
static ucp_ep_h ep;
static uint64_t *from, *to;
static size_t pending;

/*
 * For the harness's checks.  Linking libfabric would load the system's
 * libibverbs in place of the one that this UCX was built for.
 */
const char *fi_strerror(int errnum)
{
	return ucs_status_string((ucs_status_t)-errnum);
}

static void sent(void *request, ucs_status_t status, void *unused)
{
	CHECK_OK(status);
	ucp_request_free(request);
	pending--;
}

static void received(void *request, ucs_status_t status,
		     const ucp_tag_recv_info_t *info, void *unused)
{
	sent(request, status, unused);
}

static void track(ucs_status_ptr_t request)
{
	CHECK(!UCS_PTR_IS_ERR(request));
	pending += request != NULL;
}

void count_post(size_t first, size_t window)
{
	static const ucp_request_param_t on_receive = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv = received
	};
	static const ucp_request_param_t on_send = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = sent
	};

	for (size_t n = first; n < first + window; n++)
		track(ucp_tag_recv_nbx(receiver, &to[n], WORD, n, UINT64_MAX,
				       &on_receive));
	for (size_t n = first; n < first + window; n++)
		track(ucp_tag_send_nbx(ep, &from[n], WORD, n, &on_send));
}

/* Short sends complete in the call; one poll a window frees their slots. */
void count_reap(size_t window)
{
	ucp_worker_progress(sender);
	while (pending)
		if (!ucp_worker_progress(receiver) &&
		    !ucp_worker_progress(sender))
			count_wait();
}

static ucp_worker_h new_worker(void)
{
	const ucp_worker_params_t params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = UCS_THREAD_MODE_SINGLE,
	};
	ucp_worker_h worker;

	CHECK_OK(ucp_worker_create(context, &params, &worker));
	return worker;
}

bool count_open(const char *mode, size_t messages, struct count_arrays *arrays)
{
	const ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				      .features = UCP_FEATURE_TAG };
	ucp_ep_params_t peer = { .field_mask =
					 UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t len;

	if (strcmp(mode, count_modes) != 0)
		return false;
	/* RC carries the messages, and UD sets it up. */
	CHECK_OK(setenv("UCX_TLS", "rc_verbs,ud_verbs", 1));
	CHECK_OK(ucp_init(&params, NULL, &context));
	sender = new_worker();
	receiver = new_worker();
	CHECK_OK(ucp_worker_get_address(receiver, &address, &len));
	peer.address = address;
	CHECK_OK(ucp_ep_create(sender, &peer, &ep));
	ucp_worker_release_address(receiver, address);

	from = calloc(2 * messages, WORD);
	CHECK(from);
	to = from + messages;
	count_post(0, 1);
	count_reap(1);
	*arrays = (struct count_arrays){ from, to };
	return true;
}

void count_close(void)
{
	ucp_worker_destroy(sender);
	ucp_worker_destroy(receiver);
	ucp_cleanup(context);
	free(from);
}
