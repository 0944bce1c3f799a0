/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which gets the registration cache serves, and at what cost in system calls.
 * The simulated device never repeats a key, so a key names a registration.
 */
#include "../unit.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "mem/cache.h"
#include "util/params.h"

#define PAGE ((size_t)getpagesize())
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define SHARED (MAP_SHARED | MAP_ANONYMOUS)
#define ARENA_PAGES 8192
#define USER_MODE_ONLY 1
#define CONTINUE_NUMBER 7

static struct braid_device device;
static struct braid_cache cache;
static char *arena;

static _Thread_local size_t ioctls, scans;
static bool kernel_is_old;

/* NOLINTBEGIN(readability-redundant-declaration) */
int __real_ioctl(int fd, unsigned long request, void *arg);
int __wrap_ioctl(int fd, unsigned long request, void *arg);
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
/* NOLINTEND(readability-redundant-declaration) */

int __wrap_ioctl(int fd, unsigned long request, void *arg)
{
	ioctls++;
	if (!kernel_is_old || _IOC_NR(request) != CONTINUE_NUMBER)
		return __real_ioctl(fd, request, arg);
	errno = EINVAL;
	return -1;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
	scans++;
	return __real_fopen(path, mode);
}

/* Places count in pages of the arena.  The simulation faults no page in. */
static char *at(size_t page)
{
	return arena + page * PAGE;
}

static void map(size_t page, size_t count, int flags)
{
	assert_ptr_equal(mmap(at(page), count * PAGE, PROT_READ | PROT_WRITE,
			      flags | MAP_FIXED | MAP_POPULATE, -1, 0),
			 at(page));
}

static uint32_t key_for(size_t page, size_t count, enum braid_use use)
{
	struct braid_cache_entry *entry =
		braid_cache_get(&cache, at(page), count * PAGE, use);
	uint32_t lkey;

	assert_non_null(entry);
	assert_true(braid_within((uintptr_t)at(page), count * PAGE,
				 (uintptr_t)entry->mr->addr,
				 entry->mr->length));
	lkey = entry->mr->lkey;
	braid_cache_put(&cache, entry);
	return lkey;
}

static uint32_t key(size_t page, size_t count)
{
	return key_for(page, count, BRAID_USE_SINK);
}

static bool can_cache(size_t page, size_t count)
{
	struct braid_cache_entry *entry = braid_cache_try_get(
		&cache, at(page), count * PAGE, BRAID_USE_SOURCE);

	if (entry)
		braid_cache_put(&cache, entry);
	return entry != NULL;
}

static int set_up(void **state)
{
	struct braid_error error;

	sim_reset("roce");
	assert_int_equal(braid_control_get(), 0);
	assert_int_equal(braid_device_open_name(&device, "sim0", &error), 0);
	device.pd = ibv_alloc_pd(device.context);
	device.attr.max_mr = INT32_MAX;
	cache = (struct braid_cache){ .device = &device };
	braid_params.cache_size = 1 << 30;
	kernel_is_old = false;

	/* Each test has new addresses, since refusals outlast a cache. */
	arena = mmap(NULL, ARENA_PAGES * PAGE, PROT_NONE, PRIVATE, -1, 0);
	assert_ptr_not_equal(arena, MAP_FAILED);
	arena += PAGE;
	map(0, 64, PRIVATE);
	return 0;
}

static int tear_down(void **state)
{
	braid_cache_close(&cache);
	assert_int_equal(sim_live(SIM_MR), 0);
	ibv_dealloc_pd(device.pd);
	braid_device_close(&device);
	braid_control_put();
	return 0;
}

static void enclosing_entry_serves(void **state)
{
	uint32_t whole = key(8, 16);

	assert_int_equal(key(9, 4), whole);
	assert_int_equal(key(23, 1), whole);
	assert_int_equal(key_for(12, 2, BRAID_USE_SOURCE), whole);
	assert_int_not_equal(key(23, 2), whole);
	assert_int_not_equal(key(7, 2), whole);
}

static void overlapping_entries_all_serve(void **state)
{
	uint32_t low = key(0, 16), high = key(16, 16), middle = key(8, 16);

	assert_int_equal(sim_live(SIM_MR), 3);
	assert_int_equal(key(7, 9), low);
	assert_int_equal(key(15, 2), middle);
	assert_int_equal(key(17, 8), high);
}

static void larger_entry_replaces_those_inside(void **state)
{
	struct braid_cache_entry *busy =
		braid_cache_get(&cache, at(2), PAGE, BRAID_USE_SINK);
	uint32_t whole;

	key(0, 1);
	key(4, 4);
	whole = key(0, 8);
	assert_int_equal(sim_live(SIM_MR), 2);
	assert_int_equal(key(2, 1), whole);
	braid_cache_put(&cache, busy);
	assert_int_equal(sim_live(SIM_MR), 1);
}

static void peers_get_no_key_of_a_receive_buffer(void **state)
{
	uint32_t sink = key(0, 16);
	uint32_t source = key_for(0, 4, BRAID_USE_REMOTE_READ);

	assert_int_not_equal(source, sink);
	key(0, 32);
	assert_int_equal(key_for(1, 2, BRAID_USE_REMOTE_READ), source);
	source = key_for(0, 32, BRAID_USE_REMOTE_READ);
	assert_int_equal(key(5, 5), source);
	assert_int_equal(sim_live(SIM_MR), 1);
}

static void thousands_of_entries_stay(void **state)
{
	static uint32_t keys[4000];

	map(0, count_of(keys) + 1, PRIVATE);
	for (size_t i = 0; i < count_of(keys); i++)
		keys[i] = key(i, 2);
	for (size_t i = 0; i < count_of(keys); i++)
		assert_int_equal(key(i, 2), keys[i]);
}

static void entries_keep_to_a_share_of_the_device(void **state)
{
	uint32_t first;

	device.attr.max_mr = 40 * (int)sysconf(_SC_NPROCESSORS_ONLN);
	first = key(0, 1);
	for (size_t i = 1; i < 64; i++) {
		key(i, 1);
		assert_int_equal(key(0, 1), first);
	}
	assert_int_equal(sim_live(SIM_MR), 20);
}

static void busy_entries_are_evicted_when_put(void **state)
{
	struct braid_cache_entry *busy[3];

	braid_params.cache_size = PAGE;
	for (size_t i = 0; i < count_of(busy); i++)
		busy[i] = braid_cache_get(&cache, at(i), 1, BRAID_USE_SINK);
	assert_int_equal(sim_live(SIM_MR), 3);
	for (size_t i = 0; i < count_of(busy); i++)
		braid_cache_put(&cache, busy[i]);
	assert_int_equal(sim_live(SIM_MR), 1);
}

static void hit_makes_one_system_call(void **state)
{
	uint32_t whole = key(0, 64);

	ioctls = scans = 0;
	assert_int_equal(key(0, 64), whole);
	assert_int_equal(ioctls, 1);
	assert_true(can_cache(3, 5));
	assert_int_equal(ioctls, 2);
	assert_int_equal(scans, 0);
}

/* NumPy's advice on huge pages splits the mapping of each large array so. */
static void hit_across_two_mappings_does_not_search(void **state)
{
	uint32_t whole;

	assert_int_equal(madvise(at(1), 63 * PAGE, MADV_RANDOM), 0);
	whole = key(0, 64);
	assert_int_equal(key(0, 64), whole);
	ioctls = 0;
	assert_int_equal(key(0, 64), whole);
	assert_in_range(ioctls, 1, 4);
}

static void partial_unmap_ends_the_enclosing_entry(void **state)
{
	uint32_t whole = key(0, 32), overlapping = key(19, 20);
	uint32_t apart = key(40, 8);

	assert_int_equal(key(18, 4), whole);
	assert_int_equal(munmap(at(20), PAGE), 0);
	map(20, 1, PRIVATE);
	assert_int_equal(key(41, 2), apart);
	assert_int_equal(sim_live(SIM_MR), 1);
	assert_int_not_equal(key(18, 4), whole);
	assert_int_not_equal(key(1, 2), whole);
	assert_int_not_equal(key(34, 2), overlapping);
}

static void *replace_pages(void *unused)
{
	map(0, 8, PRIVATE);
	return NULL;
}

/* The race with the other thread's mmap() is what the case is about. */
__attribute__((no_sanitize("thread"))) static void await_zero(
	const volatile char *mark)
{
	while (*mark)
		sched_yield();
}

/* The new pages can be seen before their event has been read. */
static void unmap_by_another_thread_is_never_missed(void **state)
{
	key(32, 1);
	for (int i = 0; i < 500; i++) {
		volatile char *mark = at(0);
		pthread_t thread;
		uint32_t old;

		*mark = 1;
		old = key(0, 8);
		assert_int_equal(
			pthread_create(&thread, NULL, replace_pages, NULL), 0);
		await_zero(mark);
		assert_int_not_equal(key(0, 1), old);
		pthread_join(thread, NULL);
	}
}

/* No event tells of this. */
static void attach_segment(size_t page, size_t count)
{
	int id = shmget(IPC_PRIVATE, count * PAGE, 0600);

	assert_ptr_equal(shmat(id, at(page), SHM_REMAP), at(page));
	assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
}

static void segment_inside_an_entry_is_noticed(void **state)
{
	uint32_t whole = key(0, 32);

	assert_int_equal(key(4, 8), whole);
	attach_segment(8, 1);
	assert_int_not_equal(key(4, 8), whole);
}

static void new_watch_revives_no_stale_entry(void **state)
{
	uint32_t stale = key(0, 8);

	attach_segment(0, 64);
	assert_int_equal(shmdt(at(0)), 0);
	map(0, 64, PRIVATE);
	key(32, 8);
	assert_int_not_equal(key(0, 8), stale);
}

static void memory_that_another_watches_is_not_cached(void **state)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register request = {
		.range = { (uintptr_t)at(32), 32 * PAGE },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};
	uint32_t stale;

	key(0, 8);
	map(32, 32, PRIVATE);
	assert_int_equal(ioctl(fd, UFFDIO_API, &api), 0);
	assert_int_equal(ioctl(fd, UFFDIO_REGISTER, &request), 0);
	stale = key(32, 8);
	assert_int_equal(madvise(at(32), PAGE, MADV_DONTNEED), 0);
	assert_int_not_equal(key(32, 8), stale);
	close(fd);
}

static void uncacheable_memory_is_not_registered(void **state)
{
	braid_params.cache_size = 16 * PAGE;
	map(32, 8, SHARED);
	assert_int_equal(mprotect(at(48), 8 * PAGE, PROT_READ), 0);
	assert_true(can_cache(0, 16));
	assert_false(can_cache(0, 17));
	assert_false(can_cache(30, 4));
	assert_false(can_cache(32, 8));
	assert_false(can_cache(48, 8));
	assert_int_not_equal(key(32, 8), key(32, 8));
	assert_int_equal(sim_live(SIM_MR), 1);
}

static void refusal_is_remembered_for_a_while(void **state)
{
	size_t tries = 0;

	map(0, 64, SHARED);
	assert_false(can_cache(0, 8));
	ioctls = scans = 0;
	for (size_t i = 0; i < 50; i++)
		assert_false(can_cache(i, 8));
	assert_int_equal(ioctls, 50);
	key(0, 8);
	assert_int_equal(scans, 0);

	map(0, 64, PRIVATE);
	while (!can_cache(0, 8))
		assert_in_range(++tries, 1, 256);
}

static void eviction_of_a_whole_mapping_scans_nothing(void **state)
{
	key(0, 8);
	scans = 0;
	errno = ENOMEM;
	assert_true(braid_cache_give_way());
	assert_int_equal(scans, 0);
	assert_false(braid_unmap_intact(
		(struct braid_range){ (uintptr_t)at(0), (uintptr_t)at(1) }));
}

static void cache_that_is_off_makes_no_system_call(void **state)
{
	braid_params.cache_size = 0;
	ioctls = scans = 0;
	assert_false(can_cache(0, 8));
	assert_int_not_equal(key(0, 8), key(0, 8));
	assert_int_equal(ioctls + scans, 0);
}

static void old_kernel_has_no_cache(void **state)
{
	struct braid_error error;

	kernel_is_old = true;
	assert_int_equal(braid_cache_probe(&error), -FI_ENOSYS);
	assert_contains(error.data, "UFFDIO_CONTINUE");
	assert_false(can_cache(0, 8));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	static const struct CMUnitTest tests[] = {
		TEST(enclosing_entry_serves),
		TEST(overlapping_entries_all_serve),
		TEST(larger_entry_replaces_those_inside),
		TEST(peers_get_no_key_of_a_receive_buffer),
		TEST(thousands_of_entries_stay),
		TEST(entries_keep_to_a_share_of_the_device),
		TEST(busy_entries_are_evicted_when_put),
		TEST(hit_makes_one_system_call),
		TEST(hit_across_two_mappings_does_not_search),
		TEST(partial_unmap_ends_the_enclosing_entry),
		TEST(unmap_by_another_thread_is_never_missed),
		TEST(segment_inside_an_entry_is_noticed),
		TEST(new_watch_revives_no_stale_entry),
		TEST(memory_that_another_watches_is_not_cached),
		TEST(uncacheable_memory_is_not_registered),
		TEST(refusal_is_remembered_for_a_while),
		TEST(eviction_of_a_whole_mapping_scans_nothing),
		TEST(cache_that_is_off_makes_no_system_call),
		TEST(old_kernel_has_no_cache),
	};
	struct braid_error error;

	if (braid_cache_probe(&error)) {
		printf("skipped: %s\n", error.data);
		return 77;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
