/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posts a window through each of libfabric's data transfer calls. */
#include "forms.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

static __attribute__((cold, noinline)) void refused(ssize_t ret)
{
	CHECK_EQ(ret, -FI_EAGAIN);
	count_make_room();
}

/* Defines a form_loop whose call may use op, n, buf, context and remote. */
#define LOOP(name, call)                                                       \
	static void name(struct form_args op)                                  \
	{                                                                      \
		for (size_t n = 0; n < BATCH_WINDOW; n++) {                    \
			char *buf = op.buf + n * op.size;                      \
			void *context = &op.contexts[n];                       \
			uint64_t remote = op.peer_buf + n * op.size;           \
			ssize_t ret;                                           \
                                                                               \
			(void)context, (void)remote;                           \
			while ((ret = (call)))                                 \
				refused(ret);                                  \
		}                                                              \
	}

/* The second half comes first, so that no subject can join the two. */
#define HALVES                                                                 \
	((struct iovec[]){ { buf + op.size / 2, op.size / 2 },                 \
			   { buf, op.size / 2 } })
#define HALVES_DESC ((void *[]){ op.desc, op.desc })

#define TAGGED_MSG                                                             \
	(&(struct fi_msg_tagged){ &(struct iovec){ buf, op.size }, &op.desc,   \
				  1, op.peer, n, op.ignore, context,           \
				  FORM_CQ_DATA })
#define RMA_MSG                                                                \
	(&(struct fi_msg_rma){                                                 \
		&(struct iovec){ buf, op.size }, &op.desc, 1, op.peer,         \
		&(struct fi_rma_iov){ remote, op.size, op.peer_key }, 1,       \
		context, 0 })

LOOP(post_recv, fi_recv(op.ep, buf, op.size, op.desc, op.peer, context))
LOOP(post_send, fi_send(op.ep, buf, op.size, op.desc, op.peer, context))
LOOP(post_inject, fi_inject(op.ep, buf, op.size, op.peer))

LOOP(post_trecv,
     fi_trecv(op.ep, buf, op.size, op.desc, op.peer, n, op.ignore, context))
LOOP(post_trecvv,
     fi_trecvv(op.ep, HALVES, HALVES_DESC, 2, op.peer, n, op.ignore, context))
LOOP(post_trecvmsg, fi_trecvmsg(op.ep, TAGGED_MSG, FI_COMPLETION))
LOOP(post_tsend, fi_tsend(op.ep, buf, op.size, op.desc, op.peer, n, context))
LOOP(post_tsendv, fi_tsendv(op.ep, HALVES, HALVES_DESC, 2, op.peer, n, context))
LOOP(post_tsendmsg,
     fi_tsendmsg(op.ep, TAGGED_MSG, FI_COMPLETION | FI_REMOTE_CQ_DATA))
LOOP(post_tsenddata, fi_tsenddata(op.ep, buf, op.size, op.desc, FORM_CQ_DATA,
				  op.peer, n, context))
LOOP(post_tinjectdata,
     fi_tinjectdata(op.ep, buf, op.size, FORM_CQ_DATA, op.peer, n))

LOOP(post_write, fi_write(op.ep, buf, op.size, op.desc, op.peer, remote,
			  op.peer_key, context))
LOOP(post_writemsg, fi_writemsg(op.ep, RMA_MSG, FI_DELIVERY_COMPLETE))
LOOP(post_inject_write,
     fi_inject_write(op.ep, buf, op.size, op.peer, remote, op.peer_key))
LOOP(post_read, fi_read(op.ep, buf, op.size, op.desc, op.peer, remote,
			op.peer_key, context))
LOOP(post_readmsg, fi_readmsg(op.ep, RMA_MSG, 0))

LOOP(post_inject_add, fi_inject_atomic(op.ep, buf, 1, op.peer, remote,
				       op.peer_key, FI_UINT64, FI_SUM))
LOOP(post_fetch_add,
     fi_fetch_atomic(op.ep, buf, 1, op.desc, &op.fetched[n], op.fetched_desc,
		     op.peer, remote, op.peer_key, FI_UINT64, FI_SUM, context))

static const struct form forms[] = {
	{ "tsend", COUNT_MESSAGE, post_tsend, NULL, post_trecv, false },
	{ "tsendv", COUNT_MESSAGE, post_tsendv, NULL, post_trecvv, false },
	{ "tsendmsg", COUNT_MESSAGE, post_tsendmsg, NULL, post_trecvmsg, true },
	{ "tsenddata", COUNT_MESSAGE, post_tsenddata, NULL, post_trecv, true },
	{ "tinject", COUNT_MESSAGE, post_tsenddata, post_tinjectdata,
	  post_trecv, true },
	{ "send", COUNT_MESSAGE, post_send, NULL, post_recv, false },
	{ "multi-recv", COUNT_MESSAGE, post_send, post_inject, NULL, false },
	{ "write", COUNT_WRITE, post_write, NULL, NULL, false },
	{ "writemsg", COUNT_WRITE, post_writemsg, NULL, NULL, false },
	{ "inject-write", COUNT_WRITE, post_write, post_inject_write, NULL,
	  false },
	{ "read", COUNT_READ, post_read, NULL, NULL, false },
	{ "readmsg", COUNT_READ, post_readmsg, NULL, NULL, false },
	{ "inject-add", COUNT_ADD, NULL, post_inject_add, NULL, false },
	{ "fetch-add", COUNT_FETCH_ADD, post_fetch_add, NULL, NULL, false },
};

const struct form *form_find(const char *name)
{
	for (size_t i = 0; i < FX_COUNT(forms); i++)
		if (!strcmp(forms[i].name, name))
			return &forms[i];
	FAIL("there is no form %s", name);
}
