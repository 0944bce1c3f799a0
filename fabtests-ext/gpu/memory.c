/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What is particular to device memory: the offer, options, refusals, and
 * transfers that mix it with the host's.  BRAID_GPU=1 runs the other programs'
 * cases on it.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"

#define WORD sizeof(uint64_t)
#define OPT_CUDA_API_PERMITTED 10
/* EFA's promise that 128 aligned bytes of a write are placed in order. */
#define OPT_WRITE_IN_ORDER (-(0xefa << 16) + 5)

static const size_t sizes[] = { 1,	     150,	4000,	 FX_EAGER,
				FX_PREFIXED, FX_MEDIUM, FX_LARGE };

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static struct fx_config rdm(bool own_keys)
{
	return fx_rdm((struct fx_config){ .caps = FI_RMA | FI_ATOMIC,
					  .own_keys = own_keys,
					  .gpu = true });
}

static void open_pair(struct fx_config config)
{
	fx_need_braid();
	fx_pair_open(&pair, &config);
}

static void the_cpu_would_fault(void)
{
	struct fx_gpu gpu;
	int status;
	pid_t child;

	fx_gpu_alloc(&gpu, WORD);
	child = fork();
	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		signal(SIGSEGV, SIG_DFL);
		_exit(*(volatile char *)gpu.addr);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
	fx_gpu_free(&gpu);
}

static int ask(enum fi_ep_type type, uint64_t caps, int mr_mode)
{
	struct fi_info *hints = fx_hints(&(struct fx_config){ .type = type });
	struct fi_info *list = NULL;
	int ret;

	hints->caps |= caps;
	hints->domain_attr->mr_mode |= mr_mode;
	ret = fi_getinfo(FX_API, NULL, NULL, 0, hints, &list);
	for (const struct fi_info *info = list; info; info = info->next) {
		CHECK_EQ(info->caps & FI_HMEM, caps);
		CHECK_EQ(info->tx_attr->caps & info->rx_attr->caps & FI_HMEM,
			 caps);
		CHECK_EQ(!(info->domain_attr->mr_mode & FI_MR_HMEM), !caps);
	}
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return ret;
}

static void only_those_who_ask_get_it(void)
{
	fx_need_braid();
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_RDM; type++) {
		CHECK_OK(ask(type, 0, FI_MR_HMEM));
		CHECK_EQ(ask(type, FI_HMEM, 0), -FI_ENODATA);
		CHECK_EQ(ask(type, FI_HMEM, FI_MR_HMEM),
			 type == FI_EP_DGRAM ? -FI_ENODATA : 0);
	}
}

static int set_p2p(int value)
{
	return fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
			 &value, sizeof(value));
}

static void options_tell_the_truth(void)
{
	size_t len = sizeof(int);
	bool flag = false;
	int p2p;

	open_pair(rdm(false));
	CHECK_OK(set_p2p(FI_HMEM_P2P_PREFERRED));
	CHECK_EQ(set_p2p(FI_HMEM_P2P_DISABLED), -FI_EOPNOTSUPP);
	CHECK_EQ(set_p2p(99), -FI_EINVAL);
	CHECK_OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
			   &p2p, &len));
	CHECK_EQ(p2p, FI_HMEM_P2P_REQUIRED);

	CHECK_OK(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED,
			   &flag, sizeof(flag)));
	flag = true;
	CHECK_EQ(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, OPT_WRITE_IN_ORDER,
			   &flag, sizeof(flag)),
		 -FI_ENOPROTOOPT);
	len = sizeof(flag);
	CHECK_OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED,
			   &flag, &len));
	CHECK(!flag);
	fx_rdm_close(&pair);
}

static void refuse_misuse(struct fx_config config)
{
	struct fid_mr *mr;
	void *desc;

	open_pair(config);
	mr = fx_register(a, a->buf, WORD, FI_SEND);
	desc = fi_mr_desc(mr);
	CHECK_EQ(
		fi_send(a->ep, a->gpu.addr, WORD + 1, desc, a->peer_addr, NULL),
		-FI_EINVAL);
	CHECK_TEXT(fx_log_take(), "outside its region of device memory");
	CHECK_EQ(fi_recv(a->ep, a->gpu.addr, WORD, desc, FI_ADDR_UNSPEC, NULL),
		 -FI_EACCES);
	CHECK_TEXT(fx_log_take(), "neither FI_RECV nor FI_READ");
	CHECK_EQ(fi_fetch_atomic(a->ep, a->buf, 1, NULL, a->gpu.addr, desc,
				 a->peer_addr, a->peer_buf, a->peer_key,
				 FI_UINT64, FI_SUM, NULL),
		 -FI_EOPNOTSUPP);
	CHECK_EQ(fi_atomic(a->ep, a->gpu.addr, 1, desc, a->peer_addr,
			   a->peer_buf, a->peer_key, FI_UINT64, FI_SUM, NULL),
		 -FI_EOPNOTSUPP);
	CHECK_TEXT(fx_log_take(), "cannot be in device memory");

	/* It is sent from, but its key lets no peer read it. */
	fx_fill(a->buf, WORD, 1);
	fx_recv(b, 0, WORD);
	FX_POST(a, fi_send(a->ep, a->gpu.addr, WORD, desc, a->peer_addr, mr));
	fx_received(b, 0, WORD, 1);
	fx_expect_tx(a, mr);
	b->peer_key = fi_mr_key(mr);
	fx_post(b, &(struct fx_request){ .op = FX_READ, .len = WORD });
	fx_expect(b, b->tx_cq, b->buf, FI_EACCES);
	CHECK_OK(fi_close(&mr->fid));
	fx_pair_close(&pair);
}

static void misuse_is_refused(void)
{
	refuse_misuse(rdm(false));
	refuse_misuse(rdm(true));
	refuse_misuse((struct fx_config){ .caps = FI_ATOMIC, .gpu = true });
}

static void closed_region_fails_its_receive(void)
{
	struct fid_mr *mr;

	open_pair(rdm(false));
	mr = fx_register(b, b->buf, WORD, FI_RECV);
	FX_POST(b, fi_recv(b->ep, b->gpu.addr, WORD, fi_mr_desc(mr),
			   FI_ADDR_UNSPEC, b));
	CHECK_OK(fi_close(&mr->fid));
	fx_send(a, 0, WORD, 1);
	fx_expect(b, b->rx_cq, b, FI_EACCES);
	fx_expect_tx(a, a->buf);
	fx_checked_send(a, WORD);
	fx_rdm_close(&pair);
}

static void datagrams_are_refused(void)
{
	struct fi_info *info;
	struct fid_ep *ep;

	open_pair(rdm(false));
	info = fx_getinfo(&(struct fx_config){ .type = FI_EP_DGRAM },
			  a->config.addr, NULL, FI_SOURCE);
	ep = fx_endpoint(a, info);
	CHECK_EQ(fi_recv(ep, a->buf, WORD, NULL, FI_ADDR_UNSPEC, NULL),
		 -FI_EOPNOTSUPP);
	CHECK_TEXT(fx_log_take(), "a datagram cannot be in device memory");
	CHECK_OK(fi_close(&ep->fid));
	fi_freeinfo(info);
	fx_rdm_close(&pair);
}

/* Three pieces, which alternate between the GPU and the host. */
struct mixed {
	struct iovec iov[3];
	void *desc[3];
	char host[FX_LARGE];
	struct fid_mr *mr;
};

static void cut(struct mixed *mixed, struct fx_side *side, size_t len,
		size_t first_on_gpu)
{
	size_t ends[] = { len / (3 + first_on_gpu), len / 2, len }, at = 0;

	for (size_t i = 0; i < FX_COUNT(ends); at = ends[i++]) {
		char *base = i % 2 != first_on_gpu ? side->buf : mixed->host;

		mixed->iov[i] = (struct iovec){ base + at, ends[i] - at };
		mixed->desc[i] = fi_mr_desc(mixed->mr);
	}
}

static void spread(const struct mixed *mixed, size_t len, uint64_t seed)
{
	static char whole[FX_LARGE];
	const char *from = whole;

	fx_fill(whole, len, seed);
	for (size_t i = 0; i < FX_COUNT(mixed->iov);
	     from += mixed->iov[i++].iov_len)
		memcpy(mixed->iov[i].iov_base, from, mixed->iov[i].iov_len);
}

static void check_spread(const struct mixed *mixed, size_t len, uint64_t seed)
{
	static char whole[FX_LARGE];
	char *to = whole;

	for (size_t i = 0; i < FX_COUNT(mixed->iov); i++)
		to = mempcpy(to, mixed->iov[i].iov_base, mixed->iov[i].iov_len);
	CHECK_PAYLOAD(whole, len, seed);
}

static void mix(struct fx_config config)
{
	static struct mixed from, to;
	static uint64_t seed;

	open_pair(config);
	from.mr = fx_register(a, from.host, FX_LARGE,
			      FI_SEND | FI_WRITE | FI_READ);
	to.mr = fx_register(b, to.host, FX_LARGE, FI_RECV);
	for (size_t i = 0; i < 2 * FX_COUNT(sizes); i++) {
		size_t len = sizes[i / 2];

		cut(&from, a, len, i % 2);
		cut(&to, b, len, !(i % 2));
		spread(&from, len, ++seed);
		FX_POST(b,
			fi_recvv(b->ep, to.iov, to.desc, 3, FI_ADDR_UNSPEC, b));
		FX_POST(a, fi_sendv(a->ep, from.iov, from.desc, 3, a->peer_addr,
				    a));
		fx_expect_rx(b, b, len);
		check_spread(&to, len, seed);
		fx_expect_tx(a, a);

		spread(&from, len, ++seed);
		FX_POST(a,
			fi_writev(a->ep, from.iov, from.desc, 3, a->peer_addr,
				  a->peer_buf, a->peer_key, a));
		fx_expect_tx(a, a);
		spread(&from, len, 0);
		FX_POST(a, fi_readv(a->ep, from.iov, from.desc, 3, a->peer_addr,
				    a->peer_buf, a->peer_key, a));
		fx_expect_tx(a, a);
		check_spread(&from, len, seed);
	}
	CHECK_OK(fi_close(&from.mr->fid));
	CHECK_OK(fi_close(&to.mr->fid));
	fx_pair_close(&pair);
}

static void vectors_mix_kinds_of_memory(void)
{
	struct fx_config config = rdm(false);

	config.order |= FI_ORDER_RAW;
	mix(config);
	config.own_keys = true;
	mix(config);
	mix((struct fx_config){ .gpu = true });
}

/* Shared memory is not cached, so the host's side asks for it in packets. */
static void host_peer_copies_through_packets(void)
{
	struct fx_config gpu = rdm(false), host = gpu;
	char *shared = mmap(NULL, FX_LARGE, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	fx_need_braid();
	CHECK(shared != MAP_FAILED);
	host.gpu = false;
	host.no_desc = true;
	fx_pair_prepare(&pair, &gpu, &host);
	fx_pair_join(&pair);
	for (size_t i = 0; i < FX_COUNT(sizes); i++) {
		fx_send(a, 0, sizes[i], i);
		FX_POST(b, fi_recv(b->ep, shared, sizes[i], NULL,
				   FI_ADDR_UNSPEC, b));
		fx_expect_rx(b, b, sizes[i]);
		fx_expect_tx(a, a->buf);

		FX_POST(b, fi_send(b->ep, shared, sizes[i], NULL, b->peer_addr,
				   b));
		fx_recv(a, FX_LARGE, sizes[i]);
		fx_received(a, FX_LARGE, sizes[i], i);
		fx_expect_tx(b, b);
	}
	fx_rdm_close(&pair);
	CHECK_OK(munmap(shared, FX_LARGE));
}

static int add(const void *operands, size_t count, void *before,
	       enum fi_datatype datatype, enum fi_op op)
{
	FX_POST(a, fi_fetch_atomic(a->ep, operands, count, NULL, before, NULL,
				   a->peer_addr, a->peer_buf, a->peer_key,
				   datatype, op, a));
	return fx_find(a, a->tx_cq, a).err;
}

static void change_words(bool own_keys)
{
	const uint64_t words[] = { 5, 7 };
	uint64_t before[2], *target;
	const float half = 0.5F;

	open_pair(rdm(own_keys));
	target = (uint64_t *)b->buf;
	CHECK_OK(add(words, 1, before, FI_UINT64, FI_SUM));
	CHECK_OK(add(words, 2, before, FI_UINT64, FI_SUM));
	CHECK(before[0] == 5 && before[1] == 0);
	CHECK(target[0] == 10 && target[1] == 7);

	CHECK_EQ(add(&half, 1, before, FI_FLOAT, FI_SUM), FI_EOPNOTSUPP);
	CHECK_TEXT(fx_log_take(), "only the NIC can change device memory");
	CHECK_OK(add(NULL, 3, before, FI_UINT32, FI_ATOMIC_READ));
	CHECK_OK(memcmp(before, target, 3 * sizeof(uint32_t)));
	CHECK(target[0] == 10 && target[1] == 7);
	fx_rdm_close(&pair);
}

static void atomics_change_only_words(void)
{
	change_words(false);
	change_words(true);
}

static const struct fx_case cases[] = {
	FX_CASE(the_cpu_would_fault),
	FX_CASE(only_those_who_ask_get_it),
	FX_CASE(options_tell_the_truth),
	FX_CASE(misuse_is_refused),
	FX_CASE(closed_region_fails_its_receive),
	FX_CASE(datagrams_are_refused),
	FX_CASE(vectors_mix_kinds_of_memory),
	FX_CASE(host_peer_copies_through_packets),
	FX_CASE(atomics_change_only_words),
};

FX_MAIN(cases)
