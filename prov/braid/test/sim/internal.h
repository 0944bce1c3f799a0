/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The simulation's objects.  One lock guards them all. */
#ifndef SIM_INTERNAL_H
#define SIM_INTERNAL_H

#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "sim.h"
#include "util/list.h"
#include "util/map.h"

#define SIM_QP_BUCKETS 16384

#define SIM_DEVICES 2
#define SIM_PORTS 2
#define SIM_GIDS 8
#define SIM_MAX_SGE 16
#define SIM_MAX_INLINE 256
#define SIM_PKEY 0x8001 /* of the netdevs on InfiniBand */
#define SIM_PKEY_INDEX 1
#define SIM_PS_PER_NS 1000 /* the virtual clock counts picoseconds */

#define SIM_OF(pointer, type) container_of(pointer, struct type, ibv)
#define SIM_ENTRY(node, type) container_of(node, struct type, entry)

struct sim_profile {
	const char *name;
	bool infiniband, iwarp, windows, migration, no_srq, no_atomics;
	uint8_t ports;
	enum ibv_mtu mtu;
	int max_cqe, max_wr, max_sge, max_rd_atom;
	uint32_t max_inline, vendor_id;
	unsigned int atomic_window_us;
	bool flushes_all; /* even the unsignalled requests that have succeeded
			   */
	bool claims_windows; /* but has no calls for them */
	bool fixed_cq, no_ud, ece;
	bool live_psn; /* a query gives the PSN that a QP expects now */
	/* Late receives wait, and local faults are flushes. */
	bool flushes_lazily;
	bool fence_stalls; /* when it is retried, so none may be posted */
	bool no_dmabuf;
	bool srq_leaks; /* a receive that is half filled is never flushed */
	bool mana; /* no max_msg_sz, and any inline size, which it ignores */
};

struct sim_port {
	struct sim_device *device;
	uint8_t num;
	bool up;
	uint16_t lid;
	unsigned int ifindex;
	char netdev[IF_NAMESIZE];
	union ibv_gid link_gid; /* InfiniBand and iWARP */
	union ibv_gid ips[2]; /* IPv4, mapped, and IPv6 */
	uint64_t busy_until, packets; /* of the virtual clock */
};

/* Events, with a descriptor that is readable while there is one. */
struct sim_queue {
	struct braid_list events;
	int fd;
};

struct sim_event {
	struct braid_list entry;
	void *about;
};

struct sim_context {
	struct ibv_context ibv;
	struct braid_list entry;
	struct sim_queue async;
	unsigned int users;
};

struct sim_device {
	struct ibv_device ibv;
	int index;
	bool removed;
	unsigned int gid_shift;
	uint32_t free_qp_num; /* to be used again, or 0 */
	struct sim_port ports[SIM_PORTS];
	struct ibv_context cm_context; /* librdmacm's own */
	uint64_t busy_until; /* its host, by the virtual clock */
};

struct sim_pd {
	struct ibv_pd ibv;
	struct braid_map by_lkey, by_rkey; /* its regions and windows */
	unsigned int users;
};

struct sim_cq {
	struct ibv_cq ibv;
	struct braid_list entries;
	int count;
	bool armed, solicited_only;
	unsigned int users, unacked;
};

/* A request's stages under the virtual clock, and what `due` is in each. */
enum sim_stage {
	SIM_UNTIMED,
	SIM_SENDING, /* when it was posted */
	SIM_SENT, /* when its last packet arrives */
	SIM_ANSWERING, /* the same; the peer is sending what a READ asks for */
	SIM_ANSWERED, /* when the end of the answer arrives */
};

struct sim_flight {
	enum sim_stage stage;
	uint64_t due;
	size_t unsent;
	enum ibv_wc_status status;
};

/* A slot is taken from the post until a completion at or after it is polled. */
struct sim_wqe {
	struct braid_list entry;
	struct ibv_send_wr wr; /* a receive uses wr_id and the SGEs */
	struct ibv_sge sges[SIM_MAX_SGE];
	size_t len;
	uint64_t due, serial;
	uint32_t packets; /* of its QP, up to its own last */
	struct sim_flight flight;
	char inlined[];
};

struct sim_rq {
	struct braid_list waiting;
	uint32_t taken, max_wr, max_sge;
};

struct sim_srq {
	struct ibv_srq ibv;
	struct sim_rq rq;
	uint32_t limit;
	unsigned int users, unacked;
};

struct sim_ah {
	struct ibv_ah ibv;
	struct ibv_ah_attr attr;
};

/* An atomic that has read its word and has yet to write it. */
struct sim_open_atomic {
	const void *word; /* NULL if there is none */
	uint64_t value, since;
};

struct sim_qp {
	struct ibv_qp ibv; /* its state is what the user last set */
	struct braid_list entry, busy, numbered;
	struct ibv_qp_attr attr;
	bool signal_all;
	bool flushed; /* its receives have been, since it was last stopped */
	bool has_called; /* a request of rdma_cm has had its number */
	struct sim_port *target, *alt_target;
	bool muted; /* iWARP: the passive side, until the active one has sent */
	unsigned int unacked, migrations;

	struct braid_list waiting, done;
	uint64_t posted, reported, retired;
	uint32_t packets_sent, packets_taken;
	uint32_t peer_ece, ece; /* options: as set, and as agreed */
	uint64_t give_up; /* when the first waiting request times out, or 0 */
	struct sim_open_atomic atomic; /* of the first waiting request */
	struct sim_rq own_rq, *rq;

	enum sim_break broken;
	uint64_t delay_us, late_us;
	/* When the ports last sent its requests, and answers to its READs. */
	uint64_t request_turn, answer_turn;
};

extern struct sim_world {
	struct {
		ino_t inode;
		bool unflushed;
	} gpus[64];
	size_t looped_bytes;
	const struct sim_profile *profile;
	struct sim_device devices[SIM_DEVICES];
	size_t unread_qp_events, refused_qps, rnr_retries;
	bool errs_after_disconnect;
	struct braid_list contexts, qps;
	struct braid_list busy_qps; /* that may have work, the oldest first */
	struct braid_list qps_by_num[SIM_QP_BUCKETS];
	size_t live[SIM_KINDS];
	bool stirred; /* something may have become possible */

	struct sim_faults {
		uint64_t retry_us, jitter_us, jitter_state, atomic_window_us;
		unsigned int cm_skip, cm_lose, stale_calls;
		unsigned int cm_until_failure; /* 0: none is to come */
		bool fails_sender, reuses_qp_numbers;
		uint32_t flow_mask, flow_bits;
		size_t longest_packet; /* 0: any */
		uint16_t tcp_port, free_ports;
		sim_tamperer *tamperer;
	} faults;

	struct sim_clock {
		struct sim_figures figures; /* zero while the clock is off */
		uint64_t now, next, requests;
		bool running; /* from a turn until no event is to come */
		bool has_news; /* a host may have work at `now` */
	} clock;
} sim;

/* engine.c */

/* Holds the lock to the end of the block, then does the work that is due. */
#define SIM_LOCKED                                                             \
	__attribute__((cleanup(sim_leave), unused)) int held = sim_enter()

int sim_enter(void);
void sim_leave(const int *held);
bool sim_inside(void);
_Noreturn void sim_abort(const char *format, ...) BRAID_PRINTF(1);

#define SIM_REQUIRE(condition, ...)                                            \
	((condition) ? (void)0 : sim_abort(__VA_ARGS__))

void *sim_alloc(size_t size);
void *sim_new(enum sim_kind kind, size_t size);
void sim_delete(enum sim_kind kind, void *object);

uint64_t sim_now(void); /* microseconds */

/* True once `when` has come; until then the engine is set to run at `when`. */
bool sim_due(uint64_t when);

/* Waits as a destroy call does, but takes a long wait for a deadlock. */
void sim_await_acks(const unsigned int *unacked, const char *what);
void sim_acked(unsigned int *unacked, unsigned int count);

void sim_queue_open(struct sim_queue *queue);
void sim_queue_close(struct sim_queue *queue);
void sim_queue_push(struct sim_queue *queue, struct sim_event *event);
void sim_queue_remove(struct sim_queue *queue, struct sim_event *event);
size_t sim_queue_forget(struct sim_queue *queue, const void *about);

/* Blocks if the descriptor does; else NULL with errno set. */
struct sim_event *sim_queue_pop(struct sim_queue *queue);

/* world.c */

void sim_build(const char *profile);
struct sim_port *sim_port(struct sim_device *device, unsigned int num);
struct sim_port *sim_port_of_ip(const union ibv_gid *ip);
bool sim_port_works(const struct sim_port *port);
bool sim_gid(const struct sim_port *port, unsigned int index,
	     struct ibv_gid_entry *entry);
bool sim_is_ipv4(const union ibv_gid *ip);

/* EINVAL for a bad vector.  `*target` is NULL if it leads nowhere. */
int sim_follow(struct sim_device *device, const struct ibv_ah_attr *attr,
	       struct sim_port **target);

static inline struct sim_device *sim_device(struct ibv_context *context)
{
	return SIM_OF(context->device, sim_device);
}

static inline bool sim_roce(void)
{
	return !sim.profile->infiniband && !sim.profile->iwarp;
}

static inline uint32_t sim_ece_options(const struct sim_device *device)
{
	return device->index ? SIM1_ECE : SIM0_ECE;
}

static inline size_t sim_mtu(void)
{
	return (size_t)128 << sim.profile->mtu;
}

/* faults.c */

/* Counts a call.  If it is to fail, sets errno and returns it. */
int sim_fails(const char *call);

/* The same for a call that needs the device to be there. */
int sim_refuses(struct ibv_context *context, const char *call);
uint64_t sim_lag(void);
void sim_expose(enum sim_traffic kind, void *data, size_t len);

/* context.c */

void sim_raise_srq_limit(struct sim_srq *srq);
void sim_check_srq_limit(struct sim_srq *srq);
void sim_raise_qp(struct sim_qp *qp, enum ibv_event_type type);
void sim_raise(struct sim_device *device, enum ibv_event_type type,
	       unsigned int port);

/* memory.c */

/* NULL unless the key allows `access` to all of the range. */
void *sim_reach(const struct ibv_pd *pd, uint32_t key, uint64_t addr,
		size_t len, unsigned int access);
struct ibv_mw *sim_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int sim_dealloc_mw(struct ibv_mw *mw);
enum ibv_wc_status sim_apply_bind(struct sim_qp *qp,
				  const struct ibv_send_wr *wr);

/* cq.c */

/* Polling it frees the send slots up to `serial`; 0 stands for a receive. */
void sim_complete(struct sim_qp *qp, const struct ibv_wc *wc, uint64_t serial,
		  bool solicited);
void sim_cq_purge(struct ibv_cq *cq, const struct sim_qp *qp);
int sim_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc);
int sim_req_notify_cq(struct ibv_cq *ibv, int solicited_only);

/* qp.c */

struct sim_qp *sim_find_qp(uint32_t qp_num);
struct sim_port *sim_qp_port(const struct sim_qp *qp);
void sim_qp_fail(struct sim_qp *qp);

/* post.c */

int sim_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr,
		  struct ibv_send_wr **bad);
int sim_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
		  struct ibv_recv_wr **bad);
int sim_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad);
int sim_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
void sim_finish_send(struct sim_qp *qp, enum ibv_wc_status status);
void sim_finish_recv(struct sim_qp *qp, struct ibv_wc wc, bool solicited);
void sim_retire(struct sim_qp *qp, uint64_t serial);
void sim_flush(struct sim_qp *qp);
void sim_free_wqes(struct braid_list *wqes);

/* transfer.c */

/* Not a status: the request found no receive, and nothing has happened. */
#define SIM_NOT_READY ((enum ibv_wc_status)100)

/* Nor is this: an atomic waits for the end of its own window, or another's. */
#define SIM_IN_WINDOW ((enum ibv_wc_status)101)

enum ibv_wc_status sim_transfer(struct sim_qp *qp, struct sim_qp *peer,
				const struct sim_wqe *wqe);
enum ibv_wc_status sim_send_datagram(struct sim_qp *qp,
				     const struct sim_wqe *wqe);
void sim_transfer_part(struct sim_qp *qp, struct sim_qp *peer,
		       const struct sim_wqe *wqe);
void sim_strand_write(struct sim_qp *qp, struct sim_qp *peer,
		      const struct sim_wqe *wqe);
void sim_run_late_writes(void);

/* Places acknowledged WRITEs now: those to `target`, or all if it is NULL. */
void sim_settle(const struct sim_qp *target);
void sim_drop_stale_writes(const struct sim_qp *target);

/* link.c */

/* Has sim_run_qps() visit the QP until it has nothing to do. */
void sim_qp_wake(struct sim_qp *qp);
void sim_run_qps(void);

/* clock.c.  The first three do nothing while the clock stands. */

void sim_clock_copied(size_t len);
void sim_clock_registered(void);
void sim_clock_posted(const struct sim_qp *qp, struct sim_wqe *wqe);

/*
 * Whether the calling thread's polls find nothing.  The provider's own threads
 * wake by the real clock, so they would make the modelled times vary.
 */
bool sim_clock_hides_completions(void);

/* Keeps the clock's current step from going past `when`. */
void sim_clock_expect(uint64_t when);

/* wire.c */

void sim_wire_accept(struct sim_wqe *wqe, uint64_t when);

/* Starts the way back of a request that the peer has carried out. */
void sim_wire_answer(struct sim_wqe *wqe, enum ibv_wc_status status);

/* Gives each idle port a packet, and tells the clock what is to come. */
void sim_wire_run(void);

/* cm_*.c */

void sim_run_cm(void);
void sim_cm_remove_device(struct sim_device *device);

#endif
