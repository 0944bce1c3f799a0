/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Controls of the simulated RDMA devices.  There are two, sim0 and sim1, of the
 * profile that $BRAID_SIM names, on one switch.  Port P of device D has the
 * netdev sDpP, with the addresses 192.0.2.DP and 2001:db8::DP.
 *
 * A misuse of verbs aborts the process with a message.  Any thread may call.
 */
#ifndef SIM_H
#define SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM0_ADDR "192.0.2.1"
#define SIM0_ADDR6 "2001:db8::1"
#define SIM0_PORT2_ADDR "192.0.2.2"
#define SIM1_ADDR "192.0.2.11"
#define SIM1_ADDR6 "2001:db8::11"

/* The ECE options of the mlx5 profile's devices. */
#define SIM0_ECE 0x7
#define SIM1_ECE 0xe

enum sim_kind {
	SIM_LIST, /* of devices, or of addresses */
	SIM_CONTEXT,
	SIM_PD,
	SIM_MR,
	SIM_MW,
	SIM_CHANNEL,
	SIM_CQ,
	SIM_QP,
	SIM_SRQ,
	SIM_AH,
	SIM_CM_CHANNEL,
	SIM_CM_ID,
	SIM_KINDS
};

/* What becomes of the requests on a broken path.  None is acknowledged. */
enum sim_break {
	SIM_INTACT,
	SIM_LOSE_REQUESTS,
	SIM_LOSE_ACKS, /* they are carried out */
	SIM_STALE_WRITES, /* WRITEs land after the sender has given up */
	SIM_CUT_SHORT, /* some are carried out, and the next one in part */
};

enum sim_traffic {
	SIM_CM_DATA, /* of a request, an accept or a reject */
	SIM_SEND_DATA,
	SIM_WRITE_DATA,
};

/* May change the bytes.  Runs under the simulation's lock. */
typedef void sim_tamperer(enum sim_traffic kind, uint8_t *data, size_t len);

struct sim_qp_info {
	uint32_t qp_num;
	unsigned int device, port;
	bool datagram;
	bool ready; /* to send */
	bool armed; /* for path migration */
	unsigned int migrations;
	uint8_t traffic_class, min_rnr_timer;
	uint32_t flow_label;
	uint32_t ece; /* the options that it has agreed with its peer */
};

/* What things take by the virtual clock.  All else takes no time. */
struct sim_figures {
	uint64_t delay_ns; /* from port to port, one way */
	unsigned int port_gbits; /* Gbit/s of payload, for all QPs of a port */
	unsigned int copy_gbytes; /* GB/s of the provider's copies */
	uint64_t registration_ns; /* its release included */
};

#pragma GCC visibility push(default)

/* Starts afresh with this profile.  No object may be alive. */
void sim_reset(const char *profile);

size_t sim_live(enum sim_kind kind);

/* The name of a kind of which an object is alive, or NULL. */
const char *sim_leak(void);

/*
 * Describes up to `max` QPs, oldest first, and says how many it did.  Those
 * that are connected to themselves are left out.
 */
size_t sim_list_qps(struct sim_qp_info *qps, size_t max);

/* The asynchronous events that were lost because their QP was destroyed. */
size_t sim_unread_qp_events(void);

/* How often ibv_create_qp() has refused its attributes. */
size_t sim_refused_qps(void);

/* How often a request has found no receive. */
size_t sim_rnr_retries(void);

/* Leaves rdma_cm only so many ports to choose from. */
void sim_set_free_ports(uint16_t count);

/* How long a request or a CM message is retried; 500 ms at first. */
void sim_set_retry(unsigned int ms);

/* Holds every request back for a seeded time of up to `max_us`. */
void sim_jitter(uint64_t seed, unsigned int max_us);

/* These four return false if there is no such QP. */
bool sim_delay_qp(uint32_t qp_num, unsigned int ms);
bool sim_break_qp(uint32_t qp_num, enum sim_break how);

/* Forces the error state, as something other than its owner might. */
bool sim_fail_qp(uint32_t qp_num);
/* The same, with an event, for the oldest that is connected to itself. */
bool sim_fail_loopback(void);

/* Does that when `skip` more CM messages have gone, to the next one's QP. */
void sim_fail_at_cm(unsigned int skip, bool of_its_sender);

/* Loses the packets of each QP whose flow label has these bits; 0 of none. */
void sim_block_flows(uint32_t mask, uint32_t bits);
/* Loses all packets longer than this, as a switch with a small MTU does. */
void sim_limit_packets(size_t bytes);

/* WRITEs are acknowledged, but placed only after `ms` or by a READ or SEND. */
bool sim_place_late(uint32_t qp_num, unsigned int ms);

/*
 * An atomic writes its word this long after reading it, even if the value is
 * the same.  Other atomics on the word wait; any other store meanwhile is lost.
 * The time is 0 at first, except in the incoherent profile.
 */
void sim_set_atomic_window(unsigned int us);

/* The WRITEs, late or stale, that are still on their way. */
size_t sim_writes_in_flight(void);

/* The GPUs that the device has written to since it last read from them. */
size_t sim_unflushed_gpus(void);

/* What QPs that are connected to themselves have READ. */
size_t sim_looped_bytes(void);

void sim_set_port(unsigned int device, unsigned int port, bool up);

/* Gives every RoCE GID of the device another index. */
void sim_move_gids(unsigned int device);
void sim_remove_device(unsigned int device);

/* Lets `skip` CM messages through, then loses `count`, retries and all. */
void sim_lose_cm(unsigned int skip, unsigned int count);

/* A device gives its next QP the number of the last that it has destroyed. */
void sim_reuse_qp_numbers(void);

/* The next calls meet a CM that still has a connection with their QP. */
void sim_refuse_as_stale(unsigned int calls);

/* From now on, an error event follows each disconnect. */
void sim_err_after_disconnect(void);

/* Shows this function all that is about to be delivered; NULL stops it. */
void sim_tamper(sim_tamperer *tamperer);

/* A socket takes this TCP port, which only iWARP minds. */
void sim_take_tcp_port(uint16_t port);

/* Fails the Nth call or allocation from now, counted from 1; 0 fails none. */
void sim_fail_call(long nth);

/* The name of the call that has failed since then, or NULL. */
const char *sim_failed_call(void);

/*
 * The virtual clock, whose calls are for one thread.  That thread plays the
 * host of each device in turn, and only what it does meanwhile takes time.
 * From this call on, the ports report the speed of the figures.
 */
void sim_clock_set(const struct sim_figures *figures);

/* Starts a turn, unless that host is still busy with its last. */
bool sim_clock_enter(unsigned int device);
void sim_clock_leave(void);

/* Lets time pass until a host may have work.  False if none ever will. */
bool sim_clock_step(void);

/* Picoseconds.  During a turn they include the host's work so far. */
uint64_t sim_clock_now(void);

/* How many requests the turns have posted to send queues. */
uint64_t sim_clock_requests(void);

#pragma GCC visibility pop

#endif
