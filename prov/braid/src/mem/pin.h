/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Gives regions whose keys are not the device's to the device, and lists them
 * in the directory.  The application may change the pages of such a region, so
 * it is pinned only under a guard (mem/guard.h), or if it is static data.  Any
 * other region is left to the target's software.
 *
 * Each registration has device addresses that no other has had.  So a stale
 * listing is always refused, even if the device has used its key again.
 */
#ifndef BRAID_MEM_PIN_H
#define BRAID_MEM_PIN_H

#include "mem/directory.h"
#include "mem/guard.h"

/* A domain's.  The lock of its regions guards it. */
struct braid_pins {
	const struct braid_device *device;
	struct braid_directory *directory;
	struct braid_list all;
	uint64_t last_iova;
	size_t bytes;
	uint32_t flags; /* that every listing has */
	struct braid_guard_user
		user; /* notify() leads to braid_pins_review() */
	bool joined, warned;
};

/* A region's.  Zero it, and set the first three. */
struct braid_pin {
	void *buf;
	uint64_t key;
	struct braid_listing listing; /* the base, length and flags */

	struct ibv_mr *mr; /* NULL while peers' devices cannot reach it */
	struct braid_slot *slot;
	bool wanted, guarded;
	struct braid_list entry; /* while it is wanted */
	struct braid_guard guard;
};

int braid_pins_open(struct braid_pins *pins, const struct braid_device *device,
		    struct braid_directory *directory);
/* No notify() follows.  Harmless on zeroes. */
void braid_pins_close(struct braid_pins *pins);

void braid_pin_add(struct braid_pins *pins, struct braid_pin *pin);
/* No peer's device reaches the region afterwards.  Harmless on zeroes. */
void braid_pin_remove(struct braid_pins *pins, struct braid_pin *pin);

/* Heeds the beginning or the end of an alert. */
void braid_pins_review(struct braid_pins *pins);

/* Lists every region anew with another flag, so that peers learn of that. */
void braid_pins_add_flag(struct braid_pins *pins, uint32_t flag);

#endif
