/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Draws a round of operations and applies them, in order, to the model. */
#include "plan.h"

static size_t below(struct plan *plan, size_t limit)
{
	return fx_random(&plan->state) % limit;
}

static size_t draw_length(struct plan *plan)
{
	switch (below(plan, 6)) {
	case 0:
		return below(plan, 3);
	case 1:
		return below(plan, 128);
	case 2:
		return below(plan, PLAN_STRIPE_MIN);
	case 3:
		return PLAN_STRIPE_MIN - 1 + below(plan, 3);
	default:
		return below(plan, PLAN_LARGEST + 1);
	}
}

/* Often the end of an earlier transfer, which other lanes than 0 carried. */
static size_t draw_target(struct plan *plan, size_t index, size_t len)
{
	const struct fx_request *earlier;

	if (index && below(plan, 2)) {
		earlier = &plan->steps[below(plan, index)].request;
		if (len <= earlier->len &&
		    !(plan->rdm && earlier->op == FX_SEND))
			return earlier->peer_at + earlier->len - len;
	}
	return PLAN_SLOTS + below(plan, PLAN_AREA - len + 1);
}

/* Write after read is not promised, so such a write has to be fenced. */
static bool overwrites_a_read(const struct plan *plan, size_t index)
{
	const struct fx_request *write = &plan->steps[index].request;

	for (size_t i = 0; i < index; i++) {
		const struct fx_request *read = &plan->steps[i].request;

		if (read->op == FX_READ &&
		    read->peer_at < write->peer_at + write->len &&
		    write->peer_at < read->peer_at + read->len)
			return true;
	}
	return false;
}

static uint64_t draw_flags(struct plan *plan, size_t index,
			   const struct fi_info *info)
{
	static const uint64_t levels[] = { 0, FI_INJECT_COMPLETE,
					   FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE };
	const struct fx_request *request = &plan->steps[index].request;
	uint64_t flags = 0;

	if (!below(plan, 16) ||
	    (request->op == FX_WRITE && overwrites_a_read(plan, index)))
		flags |= FI_FENCE;
	if (!below(plan, 4) && index + 1 < PLAN_STEPS)
		flags |= FI_MORE;
	if (request->op == FX_READ)
		return flags;
	if (!below(plan, 3) && fx_has_cq_data(info))
		flags |= FI_REMOTE_CQ_DATA;
	if (below(plan, 2) && request->len <= info->tx_attr->inject_size)
		flags |= FI_INJECT;
	return flags | levels[below(plan, FX_COUNT(levels))];
}

static void draw_step(struct plan *plan, size_t index,
		      const struct fi_info *info)
{
	static const enum fx_op ops[] = { FX_SEND, FX_WRITE, FX_WRITE,
					  FX_READ };
	struct plan_step *step = &plan->steps[index];
	struct fx_request *request = &step->request;

	request->op = index + 1 < PLAN_STEPS ? ops[below(plan, FX_COUNT(ops))]
					     : FX_SEND;
	request->len = draw_length(plan);
	request->at = index * PLAN_LARGEST;
	request->peer_at = request->op == FX_SEND
				   ? request->at
				   : draw_target(plan, index, request->len);
	request->iovs = 1 + below(plan, FX_IOVS);
	request->flags = draw_flags(plan, index, info);
	request->data =
		below(plan, UINT32_MAX / PLAN_STEPS) * PLAN_STEPS + index;
	step->seed = fx_random(&plan->state);
	step->receive_iovs = 1 + below(plan, FX_IOVS);
}

static void apply_step(struct plan *plan, size_t index)
{
	const struct plan_step *step = &plan->steps[index];
	const struct fx_request *request = &step->request;
	char *target = plan->region + request->peer_at;

	if (request->op == FX_READ) {
		memcpy(plan->fetched + request->at, target, request->len);
		return;
	}
	fx_fill(target, request->len, step->seed);
	memset(plan->writer + request->peer_at, (int)index, request->len);
}

void plan_next_round(struct plan *plan, const struct fi_info *info)
{
	for (size_t index = 0; index < PLAN_STEPS; index++) {
		draw_step(plan, index, info);
		apply_step(plan, index);
	}
}

bool plan_is_heard(const struct plan_step *step)
{
	return step->request.op == FX_SEND ||
	       (step->request.flags & FI_REMOTE_CQ_DATA);
}
