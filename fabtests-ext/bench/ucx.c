/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instruction benchmark's subject for UCX, which does each form in the way
 * that its own clients would.  scripts/bench compiles it, against the release
 * that it compares with.
 */
#include <rdma/fi_errno.h>
#include <ucp/api/ucp.h>

#include "../common/harness.h"
#include "count.h"

/* UCX has a call for synchronous sends, so its clients need ignore no bit. */
#define WHOLE_TAG UINT64_MAX
#define AM_ID 1

static ucp_context_h context;
static ucp_worker_h workers[2];
static ucp_ep_h ep;
static bool threaded, unexpected, flushes;
static ucp_mem_h from_memh, to_memh;
static ucp_rkey_h rkey;
static ucp_request_param_t tx_param, rx_param;
static struct count_plan plan;
static size_t pending, landed;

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

/* Like a multi-receive buffer, this leaves the payload with the application. */
static ucs_status_t arrived(void *unused, const void *header, size_t header_len,
			    void *data, size_t len,
			    const ucp_am_recv_param_t *param)
{
	memcpy(plan.to + landed, data, len);
	landed += len;
	pending--;
	return UCS_OK;
}

static inline void track(ucs_status_ptr_t request)
{
	if (request) {
		CHECK(!UCS_PTR_IS_ERR(request));
		pending++;
	}
}

static const ucp_request_param_t on_completion = {
	.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = sent
};

/* Defines a loop over a window, whose call may use n, from, to and size. */
#define LOOP(name, call)                                                       \
	static void name(void)                                                 \
	{                                                                      \
		char *from = plan.from, *to = plan.to;                         \
		const size_t size = plan.size;                                 \
                                                                               \
		for (size_t n = 0; n < BATCH_WINDOW;                           \
		     n++, from += size, to += size)                            \
			track(call);                                           \
	}

/* UCX reads a vector until its operation ends, so each has its own. */
static ucp_dt_iov_t tx_iovs[BATCH_WINDOW][2], rx_iovs[BATCH_WINDOW][2];

static inline ucp_dt_iov_t *halves(ucp_dt_iov_t *iov, char *buf, size_t size)
{
	iov[0] = (ucp_dt_iov_t){ buf + size / 2, size / 2 };
	iov[1] = (ucp_dt_iov_t){ buf, size / 2 };
	return iov;
}

static inline const ucp_request_param_t *fetching(size_t n)
{
	tx_param.reply_buffer = &plan.fetched[n];
	return &tx_param;
}

LOOP(post_recv,
     ucp_tag_recv_nbx(workers[COUNT_TARGET], to, size, n, WHOLE_TAG, &rx_param))
LOOP(post_recvv,
     ucp_tag_recv_nbx(workers[COUNT_TARGET], halves(rx_iovs[n], to, size), 2, n,
		      WHOLE_TAG, &rx_param))
LOOP(post_send, ucp_tag_send_nbx(ep, from, size, n, &tx_param))
LOOP(post_sendv,
     ucp_tag_send_nbx(ep, halves(tx_iovs[n], from, size), 2, n, &tx_param))
LOOP(post_am, ucp_am_send_nbx(ep, AM_ID, NULL, 0, from, size, &tx_param))
LOOP(post_put, ucp_put_nbx(ep, from, size, (uintptr_t)to, rkey, &tx_param))
LOOP(post_get, ucp_get_nbx(ep, to, size, (uintptr_t)from, rkey, &tx_param))
LOOP(post_add, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, from, 1, (uintptr_t)to,
				 rkey, &tx_param))
LOOP(post_fetch_add, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, from, 1,
				       (uintptr_t)to, rkey, fetching(n)))

static void await_ams(void)
{
	pending += BATCH_WINDOW;
	landed = 0;
}

static const struct form {
	const char *name;
	enum count_effect effect;
	void (*transmit)(void), (*receive)(void);
} forms[] = {
	{ "tsend", COUNT_MESSAGE, post_send, post_recv },
	{ "tsendv", COUNT_MESSAGE, post_sendv, post_recvv },
	{ "tsendmsg", COUNT_MESSAGE, post_send, post_recv },
	{ "tsenddata", COUNT_MESSAGE, post_send, post_recv },
	{ "tinject", COUNT_MESSAGE, post_send, post_recv },
	{ "send", COUNT_MESSAGE, post_send, post_recv },
	{ "multi-recv", COUNT_MESSAGE, post_am, await_ams },
	{ "write", COUNT_WRITE, post_put, NULL },
	{ "writemsg", COUNT_WRITE, post_put, NULL },
	{ "inject-write", COUNT_WRITE, post_put, NULL },
	{ "read", COUNT_READ, post_get, NULL },
	{ "readmsg", COUNT_READ, post_get, NULL },
	{ "inject-add", COUNT_ADD, post_add, NULL },
	{ "fetch-add", COUNT_FETCH_ADD, post_fetch_add, NULL },
}, *form;

void count_post(void)
{
	if (form->receive && !unexpected)
		form->receive();
	form->transmit();
	if (flushes)
		track(ucp_ep_flush_nbx(ep, &on_completion));
	if (unexpected && form->receive) {
		count_settle();
		ucp_worker_progress(workers[COUNT_TARGET]);
		form->receive();
	}
}

void count_poll(enum count_side side)
{
	while (ucp_worker_progress(workers[side]) && pending)
		;
}

bool count_pending(void)
{
	return pending;
}

/* The callbacks have checked each status. */
void count_verify(void)
{
	/* A put that is not flushed completes before its bytes have arrived. */
	if (plan.effect != COUNT_WRITE || flushes)
		return;
	track(ucp_ep_flush_nbx(ep, &on_completion));
	for (double since = 0; pending; fx_idle(&since, "UCX's flush")) {
		batch_settle();
		count_poll(COUNT_TARGET);
		count_poll(COUNT_INITIATOR);
	}
}

static ucp_worker_h open_worker(void)
{
	const ucp_worker_params_t params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = threaded ? UCS_THREAD_MODE_MULTI
					: UCS_THREAD_MODE_SINGLE,
	};
	ucp_worker_attr_t attr = { .field_mask =
					   UCP_WORKER_ATTR_FIELD_THREAD_MODE };
	ucp_worker_h worker;

	CHECK_OK(ucp_worker_create(context, &params, &worker));
	CHECK_OK(ucp_worker_query(worker, &attr));
	CHECK_EQ(attr.thread_mode, params.thread_mode);
	return worker;
}

static void open_context(void)
{
	const ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA |
			    UCP_FEATURE_AMO64,
	};

	CHECK_OK(ucp_init(&params, NULL, &context));
}

/* Workers are slow to open, so one pair of each kind serves all cells. */
static void use_workers(void)
{
	static struct {
		ucp_worker_h workers[2];
		ucp_ep_h ep;
	} kinds[2];
	const ucp_am_handler_param_t handler = {
		.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
			      UCP_AM_HANDLER_PARAM_FIELD_CB,
		.id = AM_ID,
		.cb = arrived,
	};
	ucp_ep_params_t peer = { .field_mask =
					 UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_worker_h *pair = kinds[threaded].workers;
	ucp_address_t *address;
	size_t len;

	if (!kinds[threaded].ep) {
		pair[COUNT_INITIATOR] = open_worker();
		pair[COUNT_TARGET] = open_worker();
		CHECK_OK(ucp_worker_set_am_recv_handler(pair[COUNT_TARGET],
							&handler));
		CHECK_OK(ucp_worker_get_address(pair[COUNT_TARGET], &address,
						&len));
		peer.address = address;
		CHECK_OK(ucp_ep_create(pair[COUNT_INITIATOR], &peer,
				       &kinds[threaded].ep));
		ucp_worker_release_address(pair[COUNT_TARGET], address);
	}
	memcpy(workers, pair, sizeof(workers));
	ep = kinds[threaded].ep;
}

static ucp_mem_h map(void *buf)
{
	const ucp_mem_map_params_t params = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
			      UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = buf,
		.length = BATCH_WINDOW * plan.size,
	};
	ucp_mem_h memh;

	CHECK_OK(ucp_mem_map(context, &params, &memh));
	return memh;
}

static void share_key(ucp_mem_h memh)
{
	void *packed;
	size_t len;

	CHECK_OK(ucp_rkey_pack(context, memh, &packed, &len));
	CHECK_OK(ucp_ep_rkey_unpack(ep, packed, &rkey));
	ucp_rkey_buffer_release(packed);
}

static void set_datatype(ucp_request_param_t *param, ucp_datatype_t datatype)
{
	param->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
	param->datatype = datatype;
}

static void prepare_params(bool registered)
{
	tx_param = rx_param = on_completion;
	rx_param.cb.recv = received;
	if (form->transmit == post_sendv) {
		set_datatype(&tx_param, ucp_dt_make_iov());
		set_datatype(&rx_param, ucp_dt_make_iov());
	} else if (form->transmit == post_am) {
		tx_param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
		tx_param.flags = UCP_AM_SEND_FLAG_EAGER;
	} else if (plan.effect == COUNT_ADD || plan.effect == COUNT_FETCH_ADD) {
		set_datatype(&tx_param, ucp_dt_make_contig(plan.size));
		if (plan.effect == COUNT_FETCH_ADD)
			tx_param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
	} else if (registered) {
		tx_param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
		tx_param.memh = plan.effect == COUNT_READ ? to_memh : from_memh;
		rx_param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
		rx_param.memh = to_memh;
	}
}

const char *count_open(const struct cell *cell, struct count_plan *new)
{
	for (form = forms; strcmp(form->name, cell->form) != 0;)
		if (++form == forms + FX_COUNT(forms))
			FAIL("there is no form %s", cell->form);
	plan = (struct count_plan){ .effect = form->effect,
				    .size = cell->number };
	count_allocate(&plan);
	*new = plan;
	threaded = cell->safe;
	unexpected = cell->unexpected;
	/*
	 * Only a flush tells that a put or an addition has reached memory,
	 * which every client but the plain one asks to know.
	 */
	flushes = (plan.effect == COUNT_WRITE || plan.effect == COUNT_ADD) &&
		  strcmp(cell->client, "plain") != 0;

	if (!context)
		open_context();
	use_workers();
	from_memh = map(plan.from);
	to_memh = map(plan.to);
	share_key(plan.effect == COUNT_READ ? from_memh : to_memh);
	prepare_params(cell->registered);
	return NULL;
}

void count_close(void)
{
	ucp_rkey_destroy(rkey);
	CHECK_OK(ucp_mem_unmap(context, from_memh));
	CHECK_OK(ucp_mem_unmap(context, to_memh));
}
