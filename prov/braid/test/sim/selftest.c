/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The simulation notices the misuses, and shows the faults, that it claims to.
 */
#include "../unit.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#define DEPTH 4
#define ACCESS                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |                    \
	 IBV_ACCESS_REMOTE_READ)

/* Two connected QPs, with everything else in common. */
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[2];
static uint64_t words[2];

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
				    .qp_access_flags = ACCESS,
				    .ah_attr = { .dlid = 101, .port_num = 1 },
				    .dest_qp_num = peer->qp_num,
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .timeout = 14 };

	while (attr.qp_state++ < IBV_QPS_RTS)
		assert_int_equal(
			ibv_modify_qp(qp, &attr,
				      IBV_QP_STATE | masks[attr.qp_state]),
			0);
}

static int open_all(void **state)
{
	struct ibv_qp_init_attr init = { .cap = { DEPTH, DEPTH, 1, 1, 4 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_device **list;

	sim_reset("ib");
	list = ibv_get_device_list(NULL);
	context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	pd = ibv_alloc_pd(context);
	mr = ibv_reg_mr(pd, words, sizeof(words), ACCESS | IBV_ACCESS_MW_BIND);
	cq = ibv_create_cq(context, DEPTH - 1, NULL, NULL, 0);
	init.send_cq = init.recv_cq = cq;
	qps[0] = ibv_create_qp(pd, &init);
	qps[1] = ibv_create_qp(pd, &init);
	connect_qp(qps[0], qps[1]);
	connect_qp(qps[1], qps[0]);
	words[0] = 1;
	words[1] = 0;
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

static void misuses_abort(void **state)
{
	static void (*const misuses[])(void) = {
		overrun_send_queue, overrun_cq,	     overrun_receive_queue,
		inline_too_much,    go_back_to_init, destroy_busy_cq,
	};

	for (size_t i = 0; i < count_of(misuses); i++) {
		pid_t child = fork();
		int status;

		if (!child) {
			setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
			signal(SIGABRT, SIG_DFL);
			misuses[i]();
			_exit(0);
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_true(WIFSIGNALED(status));
		assert_int_equal(WTERMSIG(status), SIGABRT);
	}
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
	};

	alarm(60);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
