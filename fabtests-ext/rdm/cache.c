/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Long RDM transfers from and to memory that the provider registers itself,
 * while the pages behind one address keep changing.
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/rdm.h"

/* RHEL 8's headers lack these. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_PAGEOUT
#define MADV_PAGEOUT 21
#endif

#define LENGTH (128 * FX_KIB)
#define HALF (LENGTH / 2)
#define ROUNDS 3
#define ACCESS (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static struct fx_pair pair;
static struct fx_side *const a = &pair.a, *const b = &pair.b;

static void open_pair(void)
{
	fx_rdm_open(&pair, (struct fx_config){ .caps = FI_RMA });
	b->desc = fi_mr_desc(b->mr);
	fx_checked_send(a, 8);
}

static void send_from(char *buf, size_t len, uint64_t seed)
{
	fx_recv(b, 0, len);
	FX_POST(a, fi_send(a->ep, buf, len, NULL, a->peer_addr, a->buf));
	fx_find_rx(b, 0, len, seed);
	fx_find_tx(a, 0);
}

/* Stale pages would send old bytes, or take new ones out of sight. */
static void use(char *buf, size_t len)
{
	static uint64_t seed;

	fx_fill(buf, len, ++seed);
	send_from(buf, len, seed);

	FX_POST(a, fi_recv(a->ep, buf, len, NULL, FI_ADDR_UNSPEC, buf));
	fx_send(b, 0, len, ++seed);
	fx_expect_rx(a, buf, len);
	fx_find_tx(b, 0);
	CHECK_PAYLOAD(buf, len, seed);

	fx_fill(b->buf, len, ++seed);
	FX_POST(a, fi_read(a->ep, buf, len, NULL, a->peer_addr, a->peer_buf,
			   a->peer_key, buf));
	fx_expect_tx(a, buf);
	CHECK_PAYLOAD(buf, len, seed);
}

static char *map(void *at, size_t len, int flags, int fd)
{
	char *buf = mmap(at, len, ACCESS, flags | (at ? MAP_FIXED : 0), fd, 0);

	CHECK(buf != MAP_FAILED);
	return buf;
}

static void use_between(void (*change)(char *buf), int flags, int fd)
{
	char *buf = map(NULL, LENGTH, flags, fd);

	for (int i = 0; i < ROUNDS; i++) {
		use(buf, LENGTH);
		change(buf);
	}
	use(buf, LENGTH);
	CHECK_OK(munmap(buf, LENGTH));
}

static void unmap_all(char *buf)
{
	CHECK_OK(munmap(buf, LENGTH));
	map(buf, LENGTH, PRIVATE, -1);
}

static void unmap_one_page(char *buf)
{
	CHECK_OK(munmap(buf + HALF, getpagesize()));
	map(buf + HALF, getpagesize(), PRIVATE, -1);
}

static void map_over(char *buf)
{
	map(buf + HALF, HALF, PRIVATE, -1);
}

static void unmapped_and_mapped_over(void)
{
	open_pair();
	use_between(unmap_all, PRIVATE, -1);
	use_between(unmap_one_page, PRIVATE, -1);
	use_between(map_over, PRIVATE, -1);
	fx_rdm_close(&pair);
}

static void move(char *from, char *to, int flags)
{
	CHECK(mremap(from, LENGTH, LENGTH,
		     MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
}

static void move_in(char *buf)
{
	char *other = map(NULL, LENGTH, PRIVATE, -1);

	use(other, LENGTH);
	move(other, buf, 0);
}

static void move_pages_out(char *buf)
{
	char *other = map(NULL, LENGTH, PRIVATE, -1);

	move(buf, other, MREMAP_DONTUNMAP);
	use(other, LENGTH);
	CHECK_OK(munmap(other, LENGTH));
}

static void shrink_and_grow(char *buf)
{
	CHECK(mremap(buf, LENGTH, HALF, 0) == buf);
	CHECK(mremap(buf, HALF, LENGTH, 0) == buf);
}

static void remapped(void)
{
	open_pair();
	use_between(move_in, PRIVATE, -1);
	use_between(move_pages_out, PRIVATE, -1);
	use_between(shrink_and_grow, PRIVATE, -1);
	fx_rdm_close(&pair);
}

static void drop_pages(char *buf)
{
	CHECK_OK(madvise(buf + HALF, HALF, MADV_DONTNEED));
}

static void free_pages(char *buf)
{
	CHECK_OK(madvise(buf, LENGTH, MADV_FREE));
	CHECK_OK(madvise(buf, LENGTH, MADV_PAGEOUT));
}

static void remove_pages(char *buf)
{
	CHECK_OK(madvise(buf, HALF, MADV_REMOVE));
}

static void advised_away(void)
{
	open_pair();
	use_between(drop_pages, PRIVATE, -1);
	use_between(free_pages, PRIVATE, -1);
	use_between(remove_pages, MAP_SHARED | MAP_ANONYMOUS, -1);
	fx_rdm_close(&pair);
}

static void use_allocations(void)
{
	for (int i = 0; i < ROUNDS; i++) {
		char *buf = malloc(FX_MIB);

		CHECK(buf);
		use(buf + FX_MIB - LENGTH, LENGTH);
		free(buf);
		malloc_trim(0);
	}
}

static void freed_and_trimmed(void)
{
	open_pair();
	mallopt(M_MMAP_THRESHOLD, LENGTH);
	use_allocations();
	mallopt(M_MMAP_THRESHOLD, 16 * FX_MIB);
	mallopt(M_TRIM_THRESHOLD, 0);
	use_allocations();
	fx_rdm_close(&pair);
}

static int file;

/* Neither of these touches the mapping, so no event tells of them. */
static void punch_hole(char *buf)
{
	CHECK_OK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			   HALF, HALF));
}

static void truncate_file(char *buf)
{
	CHECK_OK(ftruncate(file, 0));
	CHECK_OK(ftruncate(file, LENGTH));
}

static void attach_segment(char *buf)
{
	int id = shmget(IPC_PRIVATE, LENGTH, 0600);

	CHECK(id >= 0);
	shmdt(buf);
	CHECK(shmat(id, buf, SHM_REMAP) == buf);
	CHECK_OK(shmctl(id, IPC_RMID, NULL));
}

static void files_and_shared_memory(void)
{
	open_pair();
	file = memfd_create("pages", MFD_CLOEXEC);
	truncate_file(NULL);
	use_between(punch_hole, MAP_SHARED, file);
	use_between(truncate_file, MAP_SHARED, file);
	use_between(truncate_file, MAP_PRIVATE, file);
	fx_rdm_close(&pair);
}

/* The kernel sends no userfaultfd event for what SHM_REMAP replaces. */
static void segment_attached_over(void)
{
	open_pair();
	use_between(attach_segment, PRIVATE, -1);
	fx_rdm_close(&pair);
}

/* The second half has the new mapping watched before the first is used. */
static void segment_replaced_by_new_memory(void)
{
	char *buf = map(NULL, LENGTH, PRIVATE, -1);

	open_pair();
	use(buf, HALF);
	attach_segment(buf);
	CHECK_OK(shmdt(buf));
	map(buf, LENGTH, PRIVATE, -1);
	use(buf + HALF, HALF);
	use(buf, HALF);
	fx_rdm_close(&pair);
}

/* The kernel replaces a page that was only ever read when it is written. */
static void read_only_and_untouched_pages(void)
{
	char *buf = map(NULL, LENGTH, PRIVATE, -1);

	open_pair();
	CHECK_OK(mprotect(buf, LENGTH, PROT_READ));
	fx_recv(b, 0, LENGTH);
	FX_POST(a, fi_send(a->ep, buf, LENGTH, NULL, a->peer_addr, a->buf));
	fx_expect_rx(b, b->buf, LENGTH);
	fx_find_tx(a, 0);
	CHECK_ZERO(b->buf, LENGTH);

	CHECK_OK(mprotect(buf, LENGTH, ACCESS));
	use(buf, LENGTH);
	fx_fill(buf, LENGTH, 0);
	CHECK_OK(mprotect(buf, LENGTH, PROT_READ));
	send_from(buf, LENGTH, 0);
	fx_rdm_close(&pair);
}

static void fork_and_write(char *buf)
{
	int status, go[2];
	pid_t child;

	CHECK_OK(pipe(go));
	fx_fill(buf, LENGTH, 0);
	child = fork();
	CHECK(child >= 0);
	close(go[!child]);
	if (!child) {
		CHECK_EQ(read(go[0], &status, 1), 0);
		CHECK_PAYLOAD(buf, LENGTH, 0);
		unmap_all(buf);
		_exit(0);
	}
	use(buf, LENGTH);
	close(go[1]);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	CHECK_EQ(fx_sh("echo 7"), 7);
}

static void forked(void)
{
	open_pair();
	use_between(fork_and_write, PRIVATE, -1);
	use_between(unmap_all, PRIVATE, -1);
	fx_rdm_close(&pair);
}

static size_t pinned_bytes(void)
{
	return fx_sh("awk '/^VmPin/ { print $2 }' /proc/%d/status", getpid()) *
	       FX_KIB;
}

static void use_many_buffers(size_t count)
{
	char *buf = map(NULL, 2 * count * LENGTH, PRIVATE, -1);

	for (size_t i = 0; i < count; i++)
		use(buf + 2 * i * LENGTH, LENGTH);
}

static void cache_keeps_to_its_size(void)
{
	size_t before;

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_CACHE_SIZE", "512K", 1));
	open_pair();
	before = pinned_bytes();
	use_many_buffers(12);
	CHECK(pinned_bytes() > before);
	CHECK(pinned_bytes() <= before + 512 * FX_KIB + LENGTH);
	fx_rdm_close(&pair);
	CHECK_EQ(pinned_bytes(), 0);
}

/* Both parts hold the page that unmap_one_page() replaces. */
static void use_parts(char *buf)
{
	use(buf + HALF / 2, HALF);
	use(buf + HALF - FX_KIB, HALF);
}

static void unmap_one_page_and_use_parts(char *buf)
{
	unmap_one_page(buf);
	use_parts(buf);
}

static void parts_of_a_buffer_share_its_registration(void)
{
	char *buf = map(NULL, LENGTH, PRIVATE, -1);
	size_t before;

	fx_need_braid();
	open_pair();
	use(buf, LENGTH);
	before = pinned_bytes();
	use_parts(buf);
	CHECK(pinned_bytes() < before + HALF);
	use_between(unmap_one_page_and_use_parts, PRIVATE, -1);
	fx_rdm_close(&pair);
}

static void cache_can_be_switched_off(void)
{
	size_t before;

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_CACHE_SIZE", "0", 1));
	open_pair();
	before = pinned_bytes();
	use_between(unmap_all, PRIVATE, -1);
	use_many_buffers(2);
	CHECK(pinned_bytes() < before + LENGTH);
	fx_rdm_close(&pair);
}

/*
 * Root is exempt from the limit until it gives up its capabilities, and a
 * device that is open takes no commands after such a change.
 */
static void open_with_room(size_t room)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3,
						   0 };
	struct __user_cap_data_struct none[2] = { 0 };
	rlim_t limit;

	CHECK_OK(syscall(SYS_capset, &header, none));
	open_pair();
	limit = pinned_bytes() + room;
	CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, limit }));
}

static void memlock_runs_out(void)
{
	char *buf = map(NULL, FX_MIB, PRIVATE, -1);
	struct fid_mr *mr;

	fx_need_braid();
	open_with_room(3 * LENGTH);
	use_many_buffers(8);

	/* The application's own registration evicts, too. */
	mr = fx_register(a, buf, 2 * LENGTH, FI_REMOTE_READ);
	CHECK_OK(fi_close(&mr->fid));

	/* Nothing can make room for this, at either end. */
	b->desc = NULL;
	use(buf, FX_MIB);
	fx_fill(buf, FX_MIB, 0);
	FX_POST(a, fi_write(a->ep, buf, FX_MIB, NULL, a->peer_addr, a->peer_buf,
			    a->peer_key, buf));
	fx_expect_tx(a, buf);
	use(buf, 8);
	CHECK(!memcmp(b->buf + 8, buf + 8, FX_MIB - 8));
	fx_rdm_close(&pair);
}

static long count_mappings(void)
{
	return fx_sh("wc -l </proc/%d/maps", getpid());
}

static long count_watched(void)
{
	return fx_sh("grep -c '^VmFlags:.* uw' /proc/%d/smaps || true",
		     getpid());
}

static void mappings_stay_whole(void)
{
	const size_t count = 40, size = 2 * count * FX_MEDIUM;
	char *arena = map(NULL, size, PRIVATE, -1);
	long before;

	open_pair();
	use(arena + FX_MEDIUM, FX_MEDIUM);
	before = count_mappings();
	for (size_t i = 0; i < count; i++) {
		fx_fill(arena + 2 * i * FX_MEDIUM, FX_MEDIUM, i);
		send_from(arena + 2 * i * FX_MEDIUM, FX_MEDIUM, i);
	}
	CHECK(count_mappings() < before + 4);
	arena = mremap(arena, size, 64 * size, MREMAP_MAYMOVE);
	CHECK(arena != MAP_FAILED);
	use(arena + FX_MEDIUM, FX_MEDIUM);
	fx_rdm_close(&pair);
}

/* The guard pages keep it from merging with a neighbour. */
static char *map_apart(size_t len)
{
	size_t page = (size_t)getpagesize();
	char *guarded = mmap(NULL, len + 2 * page, PROT_NONE, PRIVATE, -1, 0);

	CHECK(guarded != MAP_FAILED);
	return map(guarded + page, len, PRIVATE, -1);
}

static void evicted_memory_is_not_watched(void)
{
	long before;

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_CACHE_SIZE", "128K", 1));
	open_pair();
	use(map_apart(LENGTH), LENGTH);
	before = count_watched();
	CHECK(before);
	for (int i = 0; i < 5; i++)
		use(map_apart(LENGTH), LENGTH);
	CHECK_EQ(count_watched(), before);
	fx_rdm_close(&pair);
}

static void unmapped_memory_is_unpinned_unasked(void)
{
	char *buf = map(NULL, FX_MIB, PRIVATE, -1);
	size_t before;

	fx_need_braid();
	open_pair();
	use(buf, FX_MIB);
	before = pinned_bytes();
	CHECK_OK(munmap(buf, FX_MIB));
	for (double since = 0; pinned_bytes() > before - FX_MIB;)
		fx_idle(&since, "the pages to be unpinned");
	fx_rdm_close(&pair);
}

static void cache_gives_way_to_another_domain(void)
{
	char *buf = map(NULL, 5 * HALF, PRIVATE, -1);

	fx_need_braid();
	open_with_room(3 * LENGTH);
	use_many_buffers(4);
	CHECK_OK(fi_close(&fx_register(b, buf, 5 * HALF, FI_RECV)->fid));
	fx_rdm_close(&pair);
}

static const struct fx_case cases[] = {
	FX_CASE(unmapped_and_mapped_over),
	FX_CASE(remapped),
	FX_CASE(advised_away),
	FX_CASE(freed_and_trimmed),
	FX_CASE(files_and_shared_memory),
	FX_CASE(segment_attached_over),
	FX_CASE(read_only_and_untouched_pages),
	FX_CASE(forked),
	FX_CASE(cache_keeps_to_its_size),
	FX_CASE(parts_of_a_buffer_share_its_registration),
	FX_CASE(segment_replaced_by_new_memory),
	FX_CASE(cache_can_be_switched_off),
	FX_CASE(memlock_runs_out),
	FX_CASE(mappings_stay_whole),
	FX_CASE(evicted_memory_is_not_watched),
	FX_CASE(unmapped_memory_is_unpinned_unasked),
	FX_CASE(cache_gives_way_to_another_domain),
};

FX_MAIN(cases)
