/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The CPU reads, and changes pages that no peer has tainted and elements that
 * the device is never given.  The rest goes through the domain's loopback QP.
 */
#include "rdm/apply.h"

#include "device/loopback.h"
#include "rdm/ack.h"
#include "rdm/word.h"
#include "util/iov.h"

/* A packet's bytes, and the words that hold them as the device knows those. */
struct job {
	struct braid_rdm_conn *conn;
	const struct braid_packet *packet;
	char *before;
	size_t skew; /* of the bytes in the first word */
	size_t words;
	uint64_t iova;
	uint32_t rkey;
	struct braid_error error;
};

/* The device has failed if it has no loopback afterwards. */
static bool run(struct job *job, struct ibv_send_wr *wrs, size_t count)
{
	struct braid_domain *domain = job->conn->rdm->ep.domain;

	if (!braid_loopback_run(domain->loopback, &domain->device, wrs, count,
				&job->error))
		return true;
	braid_loopback_close(domain->loopback);
	domain->loopback = NULL;
	return false;
}

/* A READ changes nothing, so it may find that the QP must be made anew. */
static bool read_guesses(struct job *job, size_t first, size_t count)
{
	struct braid_domain *domain = job->conn->rdm->ep.domain;
	struct ibv_sge sge = { .length = (uint32_t)(count * BRAID_WORD) };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.wr.rdma = { job->iova + first * BRAID_WORD, job->rkey },
	};
	uint64_t deadline = 0;

	do {
		if (!domain->loopback)
			domain->loopback = braid_loopback_open(&domain->device,
							       0, &job->error);
		if (!domain->loopback)
			continue;
		sge.addr = (uintptr_t)domain->loopback->words;
		sge.lkey = domain->loopback->mr->lkey;
		if (run(job, &wr, 1))
			return true;
	} while (braid_loopback_retry(&domain->device, &job->error, &deadline));
	return false;
}

/* Returns where in the packet's bytes those of a word begin. */
static size_t cut(const struct job *job, size_t index,
		  struct braid_word_op *word)
{
	const struct braid_packet *packet = job->packet;
	size_t at = index ? index * BRAID_WORD - job->skew : 0;

	*word = (struct braid_word_op){ .datatype = packet->datatype,
					.op = packet->code,
					.offset = index ? 0 : job->skew };
	word->len = braid_min(BRAID_WORD - word->offset, packet->len - at);
	memcpy(&word->operand, packet->payload + at, word->len);
	if (braid_op_compares(word->op))
		memcpy(&word->compare, packet->payload + packet->len + at,
		       word->len);
	return at;
}

/* A word that is not done yet. */
struct turn {
	struct braid_word_op word;
	size_t index, at;
	uint64_t guess;
};

static bool step(struct job *job, const struct turn *turns, size_t count)
{
	const struct braid_loopback *loopback =
		job->conn->rdm->ep.domain->loopback;
	struct ibv_send_wr wrs[BRAID_LOOPBACK_DEPTH];
	struct ibv_sge sges[BRAID_LOOPBACK_DEPTH];

	for (size_t i = 0; i < count; i++) {
		struct braid_word_step plan =
			braid_word_plan(&turns[i].word, turns[i].guess);

		sges[i] = (struct ibv_sge){ (uintptr_t)&loopback->words[i],
					    BRAID_WORD, loopback->mr->lkey };
		wrs[i] = (struct ibv_send_wr){
			.sg_list = &sges[i],
			.num_sge = 1,
			.opcode = plan.adds ? IBV_WR_ATOMIC_FETCH_AND_ADD
					    : IBV_WR_ATOMIC_CMP_AND_SWP,
			.wr.atomic = { job->iova + turns[i].index * BRAID_WORD,
				       plan.compare_add, plan.swap, job->rkey },
		};
	}
	return run(job, wrs, count);
}

static bool apply_words(struct job *job, size_t first, size_t count)
{
	struct turn turns[BRAID_LOOPBACK_DEPTH];
	const uint64_t *found;

	if (!read_guesses(job, first, count))
		return false;
	found = job->conn->rdm->ep.domain->loopback->words;
	for (size_t i = 0; i < count; i++) {
		turns[i].index = first + i;
		turns[i].at = cut(job, first + i, &turns[i].word);
		turns[i].guess = found[i];
	}
	while (count) {
		size_t left = 0;

		if (!step(job, turns, count))
			return false;
		for (size_t i = 0; i < count; i++) {
			struct turn turn = turns[i];

			memcpy(job->before + turn.at,
			       (const char *)&found[i] + turn.word.offset,
			       turn.word.len);
			if (braid_word_is_done(&turn.word, turn.guess,
					       found[i]))
				continue;
			turn.guess = found[i];
			turns[left++] = turn;
		}
		count = left;
	}
	return true;
}

static bool apply_all(struct job *job)
{
	for (size_t i = 0; i < job->words; i += BRAID_LOOPBACK_DEPTH)
		if (!apply_words(
			    job, i,
			    braid_min(BRAID_LOOPBACK_DEPTH, job->words - i)))
			return false;
	return true;
}

/* For words that peers' devices reach only by another region. */
static bool apply_aliased(struct job *job, char *start)
{
	const struct braid_device *device = job->conn->rdm->ep.device;
	struct ibv_mr *mr = braid_cache_register(
		device, start, job->words * BRAID_WORD,
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
			IBV_ACCESS_REMOTE_ATOMIC);
	bool done;

	if (!mr)
		return !braid_device_error(&job->error, device->id.name,
					   "a memory region");
	job->iova = (uintptr_t)start;
	job->rkey = mr->rkey;
	done = apply_all(job);
	ibv_dereg_mr(mr);
	return done;
}

static bool by_cpu(const struct braid_packet *packet, char *buf, char *before)
{
	if (packet->flags & BRAID_PACKET_FETCH)
		braid_place(before, buf, packet->len);
	braid_arith_apply(packet->datatype, packet->code, buf, packet->payload,
			  packet->payload + packet->len, packet->len);
	return true;
}

static struct job job_for(struct braid_rdm_conn *conn,
			  const struct braid_packet *packet, const char *buf,
			  char *before)
{
	size_t skew = (uintptr_t)buf % BRAID_WORD;

	return (struct job){ .conn = conn,
			     .packet = packet,
			     .before = before,
			     .skew = skew,
			     .words = (skew + packet->len + BRAID_WORD - 1) /
				      BRAID_WORD };
}

static bool give_up(const struct job *job)
{
	struct braid_error error;

	braid_error_format(&error, job->error.code,
			   "a peer's atomic operation has failed here: %.200s",
			   braid_error_text(&job->error));
	braid_rdm_conn_abort(job->conn, error.code, error.data);
	return false;
}

/* A device rewrites whole words, as it does for the peers that reach it. */
static BRAID_NOINLINE bool on_device(struct braid_rdm_conn *conn,
				     const struct braid_packet *packet,
				     const struct braid_mr *mr, char *buf,
				     char *before)
{
	struct braid_ep *ep = &conn->rdm->ep;
	struct braid_buffers elements = {
		1, packet->len, { { buf, packet->len } }, { mr }
	};
	struct braid_span written = { { { (uintptr_t)buf, 1, mr->lkey } }, 1 };
	size_t size = braid_datatype_size(packet->datatype);
	struct job job = job_for(conn, packet, buf, before);

	if (packet->code == FI_ATOMIC_READ || !packet->len)
		return !braid_hmem_gather(ep, before, &elements, 0, packet->len,
					  &job.error) ||
		       give_up(&job);
	job.iova = (uintptr_t)buf - job.skew;
	job.rkey = mr->hw->rkey;
	if (mr->gpu.atomics && !((uintptr_t)buf & (size - 1)) &&
	    (size == BRAID_WORD || size == ep->domain->regions.atomic_size) &&
	    braid_within(job.iova, job.words * BRAID_WORD, (uintptr_t)mr->buf,
			 mr->len))
		return (apply_all(&job) &&
			!braid_hmem_flush(ep, &written, &job.error)) ||
		       give_up(&job);
	braid_warn(
		"an atomic from %s is refused: only the NIC can change device memory, in aligned 64-bit elements of a region with FI_REMOTE_READ and FI_REMOTE_WRITE (see FI_BRAID_DEVICE_ATOMICS)",
		braid_addr_text(&conn->peer->addr).s);
	braid_packet_answer(conn, packet, BRAID_REPLY_UNSUPPORTED);
	return false;
}

static BRAID_NOINLINE bool on_tainted(struct braid_rdm_conn *conn,
				      const struct braid_packet *packet,
				      const struct braid_mr *mr, char *buf,
				      char *before)
{
	struct job job = job_for(conn, packet, buf, before);
	size_t skew = job.skew;
	bool done;

	if (braid_mr_atomic_key(mr, buf - skew, job.words * BRAID_WORD,
				&job.iova, &job.rkey))
		done = apply_all(&job);
	else if (braid_regions_have_atomics(&conn->rdm->ep.domain->regions,
					    buf - skew, job.words * BRAID_WORD))
		done = apply_aliased(&job, buf - skew);
	else
		done = by_cpu(packet, buf, before);
	return done || give_up(&job);
}

/* A narrow element shares its word with others, of any size. */
static bool apply(struct braid_rdm_conn *conn,
		  const struct braid_packet *packet, const struct braid_mr *mr,
		  char *buf, char *before)
{
	const struct braid_regions *regions = &conn->rdm->ep.domain->regions;
	size_t size = braid_datatype_size(packet->datatype);

	if (braid_unlikely(mr->on_device))
		return on_device(conn, packet, mr, buf, before);
	if (!regions->atomic_size || !packet->len ||
	    packet->code == FI_ATOMIC_READ || size > BRAID_WORD ||
	    (size < BRAID_WORD && regions->atomic_size == BRAID_WORD) ||
	    (uintptr_t)buf & (size - 1))
		return by_cpu(packet, buf, before);
	if (!braid_directory_enter(regions->directory, buf, packet->len))
		return on_tainted(conn, packet, mr, buf, before);
	by_cpu(packet, buf, before);
	braid_directory_leave(regions->directory);
	return true;
}

/* The lock keeps the atomics of different workers apart. */
bool braid_apply_atomic(struct braid_rdm_conn *conn,
			const struct braid_packet *packet,
			const struct braid_mr *mr, char *buf, char *before)
{
	struct braid_regions *regions = &conn->rdm->ep.domain->regions;
	bool done;

	pthread_mutex_lock(&regions->lock);
	done = apply(conn, packet, mr, buf, before);
	pthread_mutex_unlock(&regions->lock);
	return done;
}
