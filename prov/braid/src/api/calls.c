/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Fills an endpoint's tables of data calls, and of the flags that they add. */
#include "api/calls.h"

const uint64_t braid_counted_flags[BRAID_COUNTS] = {
	[BRAID_COUNT_SEND] = FI_SEND,
	[BRAID_COUNT_READ] = FI_READ,
	[BRAID_COUNT_WRITE] = FI_WRITE,
	[BRAID_COUNT_RECV] = FI_RECV,
	[BRAID_COUNT_REMOTE_READ] = FI_REMOTE_READ,
	[BRAID_COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
};

static uint32_t usual_calls(const struct braid_ep *ep,
			    enum braid_counted counted)
{
	static const enum braid_call calls[BRAID_USAGES] = {
		[BRAID_USAGE_DEFAULT] = BRAID_CALL_DEFAULT,
		[BRAID_USAGE_INJECT] = BRAID_CALL_INJECT,
		[BRAID_USAGE_FLAGS] = BRAID_CALL_FLAGS,
		[BRAID_USAGE_DELIVERED] = BRAID_CALL_DEFAULT,
		[BRAID_USAGE_COUNTED] = BRAID_CALL_INJECT,
	};
	const uint64_t idle = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
	uint64_t declined =
		counted == BRAID_COUNT_RECV ? ep->rx.declined : ep->tx.declined;
	uint32_t usual = 0;

	for (enum braid_usage usage = 0; usage < BRAID_USAGES; usage++) {
		uint64_t flags =
			ep->implied[counted][calls[usage]] |
			(usage == BRAID_USAGE_FLAGS ? FI_COMPLETION : 0);

		if (!((braid_counted_flags[counted] | flags |
		       FI_REMOTE_CQ_DATA) &
		      declined) &&
		    (flags & ~idle) == braid_usage_flags(usage))
			usual |= braid_usual_bit(counted, usage);
	}
	return usual;
}

static struct braid_cq *fast_cq(const struct braid_ep *ep, struct braid_cq *cq)
{
	return cq && cq->wait.worker == ep->worker ? cq : &braid_cq_full;
}

void braid_calls_prepare(struct braid_ep *ep)
{
	uint64_t defaults =
		ep->tx.op_flags & BRAID_TRANSMIT_FLAGS & ~FI_REMOTE_CQ_DATA;
	uint64_t *receive = ep->implied[BRAID_COUNT_RECV];

	for (size_t i = BRAID_COUNT_SEND; i < BRAID_COUNT_RECV; i++) {
		uint64_t *implied = ep->implied[i];
		uint64_t counted = ep->cntrs[i] ? BRAID_COUNTED : 0;

		implied[BRAID_CALL_FLAGS] = ep->tx.always | counted;
		implied[BRAID_CALL_DEFAULT] =
			ep->tx.always | counted | defaults;
		/* Only a counter can tell how far an inject has got. */
		implied[BRAID_CALL_INJECT] =
			FI_INJECT | counted |
			(counted ? defaults & BRAID_LEVEL_FLAGS : 0);
	}

	/* The endpoint that takes a shared receive adds its own `always`. */
	receive[BRAID_CALL_FLAGS] =
		ep->ops->transmit && !ep->srx ? ep->rx.always : 0;
	receive[BRAID_CALL_DEFAULT] =
		receive[BRAID_CALL_FLAGS] |
		(ep->rx.op_flags & (FI_COMPLETION | FI_MULTI_RECV));
	ep->usual = 0;
	for (enum braid_counted i = BRAID_COUNT_SEND; i <= BRAID_COUNT_RECV;
	     i++)
		ep->usual |= usual_calls(ep, i);
	ep->tx.fast_cq = fast_cq(ep, ep->tx.cq);
	ep->rx.fast_cq = ep->cntrs[BRAID_COUNT_RECV] || ep->caps & FI_SOURCE_ERR
				 ? &braid_cq_full
				 : fast_cq(ep, ep->rx.cq);
}

void braid_calls_choose(struct braid_ep *ep)
{
	struct braid_calls *calls =
		&ep->type->calls[ep->hmem ? BRAID_INSTANCE_HMEM
				 : ep->worker->lock.biased
					 ? BRAID_INSTANCE_BRIEF
					 : BRAID_INSTANCE_FULL];

	ep->rma = calls->rma;
	ep->fid.msg = &calls->msg;
	ep->fid.tagged = &calls->tagged;
	ep->fid.rma = &ep->rma;
	ep->fid.atomic = &braid_atomic_ops;
}

/* RMA that a counter hears of is never brief, but for an inject. */
void braid_calls_settle(struct braid_ep *ep)
{
	const struct fi_ops_rma *full =
		&ep->type->calls[BRAID_INSTANCE_FULL].rma;

	if (ep->hmem)
		return;
	if (ep->cntrs[BRAID_COUNT_READ]) {
		ep->rma.read = full->read;
		ep->rma.readmsg = full->readmsg;
	}
	if (ep->cntrs[BRAID_COUNT_WRITE]) {
		ep->rma.write = full->write;
		ep->rma.writemsg = full->writemsg;
	}
}
