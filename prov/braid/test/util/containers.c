/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Lists, hash tables, pools and I/O vectors. */
#include "../unit.h"

#include "util/iov.h"
#include "util/list.h"
#include "util/map.h"
#include "util/pool.h"

#define NODES 1000

static void list_keeps_order_through_removals(void **state)
{
	struct braid_list list, nodes[5];

	braid_list_init(&list);
	for (size_t i = 0; i < count_of(nodes); i++)
		braid_list_add(&list, &nodes[i]);
	braid_list_for_each_safe(node, &list)
		if ((node - nodes) % 2 == 0)
			braid_list_del(node);
	assert_false(braid_list_linked(&nodes[0]));
	braid_list_del(&nodes[0]);
	assert_ptr_equal(braid_list_pop(&list), &nodes[1]);
	assert_ptr_equal(braid_list_pop(&list), &nodes[3]);
	assert_true(braid_list_empty(&list));
}

static size_t count_key(const struct braid_map *map, uint64_t key)
{
	size_t count = 0;

	for (struct braid_map_node *node = braid_map_find(map, key); node;
	     node = braid_map_next(node))
		count++;
	return count;
}

static void fill_and_thin_out(bool with_memory)
{
	static struct braid_map_node nodes[NODES];
	struct braid_map map = { 0 };

	for (uint64_t i = 0; i < NODES; i++) {
		sim_fail_call(with_memory ? 0 : 1);
		braid_map_add(&map, &nodes[i], i / 2 << 40);
	}
	sim_fail_call(0);
	assert_int_equal(map.buckets != NULL, with_memory);
	for (size_t i = 0; i < NODES; i += 4)
		braid_map_del(&map, &nodes[i]);
	for (uint64_t key = 0; key < NODES / 2; key++)
		assert_int_equal(count_key(&map, key << 40), 1 + key % 2);
	assert_null(braid_map_find(&map, 1));
	braid_map_fini(&map);
}

static void map_finds_repeated_keys(void **state)
{
	fill_and_thin_out(true);
}

static void map_works_without_memory(void **state)
{
	fill_and_thin_out(false);
}

static int slabs, refusal;

static int prepare(struct braid_pool *pool, void *objects, void **handle)
{
	*handle = &slabs;
	slabs += !refusal;
	return refusal;
}

static void retire(void *handle)
{
	--*(int *)handle;
}

static void pool_grows_by_slabs(void **state)
{
	static const struct braid_pool_ops ops = { prepare, retire };
	struct braid_pool pool;
	char *objects[4];

	braid_pool_init(&pool, 100, 2, &ops);
	for (size_t i = 0; i < count_of(objects); i++) {
		objects[i] = braid_pool_get(&pool);
		assert_int_equal((uintptr_t)objects[i] % 64, 0);
		memset(objects[i], (int)i, 100);
	}
	assert_int_equal(slabs, 2);
	refusal = -FI_EIO;
	assert_null(braid_pool_get(&pool));
	sim_fail_call(1);
	assert_int_equal(braid_pool_grow(&pool), -FI_ENOMEM);

	braid_pool_put(&pool, objects[2]);
	assert_ptr_equal(braid_pool_get(&pool), objects[2]);
	for (size_t i = 0; i < count_of(objects); i++)
		assert_int_equal(objects[i][99], i);
	braid_pool_fini(&pool);
	assert_int_equal(slabs, 0);
}

static void iov_copies_any_range(void **state)
{
	char text[] = "abcdefgh", flat[16];
	struct iovec iov[] = { { text, 3 }, { NULL, 0 }, { text + 3, 5 } };
	struct iovec huge[] = { { text, SIZE_MAX }, { text, 2 } };

	for (size_t offset = 0; offset <= 8; offset++) {
		for (size_t len = 0; len < 10; len++) {
			size_t want = braid_min(len, 8 - offset);

			assert_int_equal(
				braid_iov_gather(flat, iov, 3, offset, len),
				want);
			assert_memory_equal(flat, text + offset, want);
		}
	}
	assert_int_equal(braid_iov_scatter(iov, 3, 2, "XYZ", 3), 3);
	assert_string_equal(text, "abXYZfgh");
	assert_int_equal(braid_iov_len(iov, 3), 8);
	assert_int_equal(braid_iov_len(huge, 2), SIZE_MAX);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(list_keeps_order_through_removals),
		cmocka_unit_test(map_finds_repeated_keys),
		cmocka_unit_test(map_works_without_memory),
		cmocka_unit_test(pool_grows_by_slabs),
		cmocka_unit_test(iov_copies_any_range),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
