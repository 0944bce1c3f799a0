/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Retries, keepalive probes, and the reaping of unsignalled operations. */
#include "transport/timers.h"

#include "util/params.h"

#define RETRY_MS 2
#define MOST_RTRS 3

static void alarm_rings(struct braid_timer *timer)
{
	struct braid_alarm *alarm =
		container_of(timer, struct braid_alarm, timer);

	braid_task_post(alarm->worker, &alarm->task);
}

void braid_alarm_init(struct braid_alarm *alarm, struct braid_worker *worker,
		      void (*run)(struct braid_task *task))
{
	alarm->worker = worker;
	braid_timer_init(&alarm->timer, alarm_rings);
	braid_task_init(&alarm->task, run);
}

void braid_alarm_set(struct braid_alarm *alarm, size_t delay_ms)
{
	braid_control_lock();
	braid_timer_start(&alarm->timer, delay_ms);
	braid_control_unlock();
}

void braid_alarm_stop(struct braid_alarm *alarm)
{
	braid_control_lock();
	braid_timer_stop(&alarm->timer);
	braid_control_unlock();
	braid_task_cancel(alarm->worker, &alarm->task);
}

/*
 * siw answers a call before it reads the socket, and overlooks what has come in
 * between until more does.  So a caller repeats its first RTRs.
 */
static void repeat_rtrs(struct braid_conn *conn)
{
	for (unsigned int i = 0; i < conn->width; i++) {
		struct braid_lane *lane = conn->lanes[i];

		if (lane && lane->rtrs && lane->rtrs < MOST_RTRS) {
			lane->rtr_due = true;
			braid_conn_schedule(conn, 0);
		}
	}
}

/* Only a request of ours can time out, so a quiet connection gets one. */
static void keep_alive(struct braid_task *task)
{
	struct braid_transport *transport =
		container_of(task, struct braid_transport, keepalive.task);

	braid_list_for_each_safe(pos, &transport->watched) {
		struct braid_conn *conn =
			container_of(pos, struct braid_conn, watched);

		if (conn->cm.rtr)
			repeat_rtrs(conn);
		if (conn->ops->expects && !conn->ops->expects(conn))
			braid_list_del(pos);
		else if (conn->ordered->posted == conn->posted_when_watched)
			braid_conn_schedule(conn, BRAID_WAIT_PROBE);
		braid_worker_run(transport->worker);
		conn->posted_when_watched = conn->ordered->posted;
	}
	braid_alarm_set(&transport->keepalive, braid_params.timeout_ms / 2);
}

static void retry(struct braid_task *task)
{
	struct braid_transport *transport =
		container_of(task, struct braid_transport, retry.task);

	while (!braid_list_empty(&transport->retrying)) {
		struct braid_conn *conn =
			container_of(braid_list_pop(&transport->retrying),
				     struct braid_conn, retrying);

		if (braid_conn_is_draining(conn))
			braid_task_post(transport->worker, &conn->cm.task);
		braid_conn_schedule(conn, 0);
	}

	/* A connection rejoins this list with its next signalled request. */
	while (transport->short_of_ops &&
	       !braid_list_empty(&transport->unsignalled)) {
		struct braid_conn *conn =
			container_of(braid_list_pop(&transport->unsignalled),
				     struct braid_conn, unsignalled);

		conn->until_signal = 1;
		braid_conn_reap(conn);
	}
	transport->retry_due = transport->short_of_ops = false;
}

void braid_conn_retry(struct braid_conn *conn)
{
	struct braid_transport *transport = conn->transport;

	if (!braid_list_linked(&conn->retrying))
		braid_list_add(&transport->retrying, &conn->retrying);
	if (!transport->retry_due)
		braid_alarm_set(&transport->retry, RETRY_MS);
	transport->retry_due = true;
}

void braid_timers_start(struct braid_transport *transport)
{
	braid_list_init(&transport->retrying);
	braid_list_init(&transport->unsignalled);
	braid_list_init(&transport->watched);
	braid_alarm_init(&transport->retry, transport->worker, retry);
	braid_alarm_init(&transport->keepalive, transport->worker, keep_alive);
	braid_alarm_set(&transport->keepalive, braid_params.timeout_ms / 2);
}

void braid_timers_stop(struct braid_transport *transport)
{
	braid_alarm_stop(&transport->retry);
	braid_alarm_stop(&transport->keepalive);
}
