/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens several sides in one domain, and gives them threads. */
#include "sibling.h"

#include <glob.h>
#include <pthread.h>
#include <sys/mman.h>

#define MOST_THREADS 64

void fx_sibling_open(struct fx_side *side, const struct fx_side *elder)
{
	struct fi_cq_attr cq = { .format = elder->config.cq_format,
				 .wait_obj = elder->config.cq_wait };
	uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE |
			  FI_REMOTE_READ | FI_REMOTE_WRITE;

	*side = (struct fx_side){ .config = elder->config,
				  .info = elder->info,
				  .fabric = elder->fabric,
				  .domain = elder->domain,
				  .eq = elder->eq,
				  .av = elder->av,
				  .peer_addr = FI_ADDR_UNSPEC };
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->tx_cq, NULL));
	CHECK_OK(fi_cq_open(side->domain, &cq, &side->rx_cq, NULL));
	side->buf = mmap(NULL, side->config.buf_size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(side->buf != MAP_FAILED);
	side->mr = fx_register(side, side->buf, side->config.buf_size, access);
	side->desc = side->config.no_desc ? NULL : fi_mr_desc(side->mr);
}

void fx_sibling_close(struct fx_side *side)
{
	fx_close_ep(side);
	if (side->mr)
		CHECK_OK(fi_close(&side->mr->fid));
	CHECK_OK(fi_close(&side->tx_cq->fid));
	CHECK_OK(fi_close(&side->rx_cq->fid));
	CHECK_OK(munmap(side->buf, side->config.buf_size));
}

void fx_sibling_aim(struct fx_side *side, const struct fx_side *peer)
{
	if (side->av)
		side->peer_addr = fx_insert(side, peer->ep);
	side->peer_buf = fx_rma_addr(peer, peer->buf);
	side->peer_key = fi_mr_key(peer->mr);
}

void fx_in_threads(void *(*run)(void *object), void *objects, size_t size,
		   size_t count)
{
	pthread_t threads[MOST_THREADS];

	CHECK(count <= MOST_THREADS);
	for (size_t i = 0; i < count; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, run,
					(char *)objects + i * size));
	for (size_t i = 0; i < count; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}

static size_t count_workers(void)
{
	size_t count = 0;
	glob_t tasks;

	CHECK_OK(glob("/proc/self/task/*/comm", 0, NULL, &tasks));
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		FILE *file = fopen(tasks.gl_pathv[i], "re");
		char name[32];

		if (!file)
			continue;
		count += fgets(name, sizeof(name), file) &&
			 !strcmp(name, "braid-progress\n");
		fclose(file);
	}
	globfree(&tasks);
	return count;
}

/* A thread that has been joined stays in /proc for a moment. */
void fx_expect_workers(size_t count)
{
	for (double since = 0; count_workers() > count;)
		fx_idle(&since, "fewer workers");
	CHECK_EQ(count_workers(), count);
}
