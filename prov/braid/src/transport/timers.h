/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs connections again after a delay.  Only those that ask are visited. */
#ifndef BRAID_TRANSPORT_TIMERS_H
#define BRAID_TRANSPORT_TIMERS_H

#include "transport/conn.h"

/* Call these five without the control lock. */
void braid_alarm_init(struct braid_alarm *alarm, struct braid_worker *worker,
		      void (*run)(struct braid_task *task));
void braid_alarm_set(struct braid_alarm *alarm, size_t delay_ms);
void braid_alarm_stop(struct braid_alarm *alarm);
void braid_timers_start(struct braid_transport *transport);
void braid_timers_stop(struct braid_transport *transport);

/* Schedules the connection in a moment, for news that no completion brings. */
void braid_conn_retry(struct braid_conn *conn);

/* Has a quiet connection's peer probed, for as long as expects() holds. */
static inline void braid_conn_watch(struct braid_conn *conn)
{
	if (!braid_list_linked(&conn->watched))
		braid_list_add(&conn->transport->watched, &conn->watched);
}

#endif
