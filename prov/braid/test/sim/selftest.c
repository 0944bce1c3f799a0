/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The simulation notices the misuses, and shows the faults, that it claims to.
 */
#include "../unit.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#define DEPTH 4
#define ACCESS                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |                    \
	 IBV_ACCESS_REMOTE_READ)
#define MINUTE_US 60000000

/* Two connected QPs, with everything else in common. */
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[2];
static uint64_t words[2];
static unsigned int access_flags;

static void connect_qp(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	static const int masks[] = {
		[IBV_QPS_INIT] =
			IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
				IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = { .port_num = 1,
				    .qp_access_flags = access_flags,
				    .ah_attr = { .dlid = 101, .port_num = 1 },
				    .dest_qp_num = peer->qp_num,
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .timeout = 14 };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		attr.ah_attr.is_global = 1;
		attr.ah_attr.grh.sgid_index = 1; /* IPv4 on RoCE v2 */
		inet_pton(AF_INET6, "::ffff:" SIM0_ADDR,
			  &attr.ah_attr.grh.dgid);
	}
	while (attr.qp_state++ < IBV_QPS_RTS)
		assert_int_equal(
			ibv_modify_qp(qp, &attr,
				      IBV_QP_STATE | masks[attr.qp_state]),
			0);
}

static void open_device(const char *profile, unsigned int atomic_access)
{
	struct ibv_qp_init_attr init = { .cap = { DEPTH, DEPTH, 1, 1, 4 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_device **list;

	sim_reset(profile);
	access_flags = ACCESS | atomic_access;
	list = ibv_get_device_list(NULL);
	context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	pd = ibv_alloc_pd(context);
	mr = ibv_reg_mr(pd, words, sizeof(words),
			access_flags | IBV_ACCESS_MW_BIND);
	cq = ibv_create_cq(context, DEPTH - 1, NULL, NULL, 0);
	init.send_cq = init.recv_cq = cq;
	qps[0] = ibv_create_qp(pd, &init);
	qps[1] = ibv_create_qp(pd, &init);
	words[0] = 1;
	words[1] = 0;
}

static int open_all(void **state)
{
	open_device("ib", IBV_ACCESS_REMOTE_ATOMIC);
	connect_qp(qps[0], qps[1]);
	connect_qp(qps[1], qps[0]);
	return 0;
}

static int close_all(void **state)
{
	return ibv_destroy_qp(qps[0]) || ibv_destroy_qp(qps[1]) ||
	       ibv_destroy_cq(cq) || ibv_dereg_mr(mr) || ibv_dealloc_pd(pd) ||
	       ibv_close_device(context) || sim_leak();
}

/* Between the first word, locally, and the second, remotely. */
static void post(enum ibv_wr_opcode opcode, unsigned int flags, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)words, sizeof(*words), mr->lkey };
	struct ibv_send_wr *bad,
		wr = { .sg_list = &sge,
		       .num_sge = 1,
		       .opcode = opcode,
		       .send_flags = flags,
		       .wr.rdma = { (uintptr_t)&words[1], rkey } };

	assert_int_equal(ibv_post_send(qps[0], &wr, &bad), 0);
}

static enum ibv_wc_status next_status(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	return wc.status;
}

static void overrun_send_queue(void)
{
	for (int i = 0; i <= DEPTH; i++)
		post(IBV_WR_RDMA_WRITE, 0, mr->rkey);
}

static void overrun_cq(void)
{
	for (int i = 0; i < DEPTH; i++)
		post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, mr->rkey);
}

static void overrun_receive_queue(void)
{
	struct ibv_recv_wr wr = { 0 }, *bad;

	for (int i = 0; i <= DEPTH; i++)
		ibv_post_recv(qps[0], &wr, &bad);
}

static void inline_too_much(void)
{
	post(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, mr->rkey);
}

static void go_back_to_init(void)
{
	ibv_modify_qp(qps[0], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT },
		      IBV_QP_STATE);
}

static void destroy_busy_cq(void)
{
	ibv_destroy_cq(cq);
}

static void expect_abort(void (*misuse)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		signal(SIGABRT, SIG_DFL);
		misuse();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGABRT);
}

static void misuses_abort(void **state)
{
	static void (*const misuses[])(void) = {
		overrun_send_queue, overrun_cq,	     overrun_receive_queue,
		inline_too_much,    go_back_to_init, destroy_busy_cq,
	};

	for (size_t i = 0; i < count_of(misuses); i++)
		expect_abort(misuses[i]);
}

static void windows_grant_and_revoke(void **state)
{
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { mr, (uintptr_t)&words[1], 8,
						   IBV_ACCESS_REMOTE_WRITE } };
	uint32_t rkey;

	assert_int_equal(ibv_bind_mw(qps[1], mw, &bind), 0);
	rkey = mw->rkey;
	post(IBV_WR_RDMA_WRITE, 0, rkey);
	assert_int_equal(words[1], 1);
	assert_int_equal(ibv_dereg_mr(mr), EBUSY);

	bind.bind_info.length = 0;
	assert_int_equal(ibv_bind_mw(qps[1], mw, &bind), 0);
	words[0] = 2;
	post(IBV_WR_RDMA_WRITE, 0, rkey);
	assert_int_equal(next_status(), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(words[1], 1);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
}

static void read_places_a_late_write(void **state)
{
	sim_place_late(qps[0]->qp_num, 60000);
	post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, mr->rkey);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_int_equal(words[1], 0);
	post(IBV_WR_RDMA_READ, 0, mr->rkey);
	assert_int_equal(words[1], 1);
}

static void strand_write(void)
{
	sim_set_retry(50);
	sim_break_qp(qps[0]->qp_num, SIM_STALE_WRITES);
	post(IBV_WR_RDMA_WRITE, 0, mr->rkey);
	assert_int_equal(next_status(), IBV_WC_RETRY_EXC_ERR);
}

static void stale_write_lands(void **state)
{
	strand_write();
	while (sim_writes_in_flight())
		usleep(100);
	assert_int_equal(words[1], 1);
}

static void error_state_stops_a_stale_write(void **state)
{
	strand_write();
	ibv_modify_qp(qps[1], &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		      IBV_QP_STATE);
	assert_int_equal(sim_writes_in_flight(), 0);
}

/* Acts on the second word, and fetches into the first. */
static void post_atomic(struct ibv_qp *qp, enum ibv_wr_opcode opcode,
			uint64_t compare_add)
{
	struct ibv_sge sge = { (uintptr_t)words, sizeof(*words), mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.atomic = { (uintptr_t)&words[1], compare_add, 0, mr->rkey },
	};

	assert_int_equal(ibv_post_send(qp, &wr, &bad), 0);
}

static void lose_store(enum ibv_wr_opcode opcode, uint64_t compare_add)
{
	sim_set_atomic_window(MINUTE_US);
	post_atomic(qps[0], opcode, compare_add);
	words[1] = 7;
	sim_set_atomic_window(0);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_int_equal(words[0], 0);
	assert_int_equal(words[1], 0);
}

static void atomic_that_changes_nothing_undoes_a_store(void **state)
{
	lose_store(IBV_WR_ATOMIC_FETCH_AND_ADD, 0);
	lose_store(IBV_WR_ATOMIC_CMP_AND_SWP, 99);
}

/* The older QP has the first turn when the window ends, and must pass it. */
static void atomics_wait_for_each_other(void **state)
{
	sim_set_atomic_window(MINUTE_US);
	post_atomic(qps[1], IBV_WR_ATOMIC_FETCH_AND_ADD, 1);
	post_atomic(qps[0], IBV_WR_ATOMIC_FETCH_AND_ADD, 2);
	sim_set_atomic_window(1000);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_int_equal(words[0], 1);
	assert_int_equal(words[1], 3);
}

static void add_one(void)
{
	post_atomic(qps[0], IBV_WR_ATOMIC_FETCH_AND_ADD, 1);
}

static void qp_reaches_itself(void **state)
{
	static const char *const profiles[] = { "roce", "ib", "incoherent" };

	for (size_t i = 0; i < count_of(profiles); i++) {
		open_device(profiles[i], IBV_ACCESS_REMOTE_ATOMIC);
		connect_qp(qps[0], qps[0]);
		add_one();
		assert_int_equal(next_status(), IBV_WC_SUCCESS);
		assert_int_equal(words[1], 1);
		assert_int_equal(close_all(state), 0);
	}
}

static void device_without_atomics_refuses_them(void **state)
{
	struct ibv_device_attr attr;

	open_device("no-atomics", 0);
	connect_qp(qps[0], qps[0]);
	assert_int_equal(ibv_query_device(context, &attr), 0);
	assert_int_equal(attr.atomic_cap, IBV_ATOMIC_NONE);
	assert_null(ibv_reg_mr(pd, words, sizeof(words),
			       ACCESS | IBV_ACCESS_REMOTE_ATOMIC));
	expect_abort(add_one);
	assert_int_equal(close_all(state), 0);
}

#define WITH_QPS(test)                                                         \
	cmocka_unit_test_setup_teardown(test, open_all, close_all)

int main(void)
{
	static const struct CMUnitTest tests[] = {
		WITH_QPS(misuses_abort),
		WITH_QPS(windows_grant_and_revoke),
		WITH_QPS(read_places_a_late_write),
		WITH_QPS(stale_write_lands),
		WITH_QPS(error_state_stops_a_stale_write),
		WITH_QPS(atomic_that_changes_nothing_undoes_a_store),
		WITH_QPS(atomics_wait_for_each_other),
		cmocka_unit_test(qp_reaches_itself),
		cmocka_unit_test(device_without_atomics_refuses_them),
	};

	alarm(60);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
