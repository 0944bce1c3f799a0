/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Decides which regions are pinned, and keeps their listings true. */
#include "mem/pin.h"

#include <link.h>
#include <sys/random.h>

#include "mem/cache.h"
#include "util/params.h"

/* A device address keeps the buffer's low bits, so huge pages stay whole. */
#define IOVA_GRAIN (1ULL << 30)
#define IOVA_LIMIT (1ULL << 62)

static struct braid_pin *pin_of(struct braid_list *entry)
{
	return container_of(entry, struct braid_pin, entry);
}

/* A region that is not all mapped is lawful, as for MPI's dynamic windows. */
static void explain(struct braid_pins *pins, const struct braid_pin *pin,
		    const char *reason, bool lawful)
{
	braid_log(
		lawful || pins->warned ? FI_LOG_INFO : FI_LOG_WARN, __func__,
		__LINE__,
		"RMA on the region with key %#llx will need this process's progress: %s",
		(unsigned long long)pin->key, reason);
	pins->warned |= !lawful;
}

static uint64_t new_iova(struct braid_pins *pins, const struct braid_pin *pin)
{
	uint64_t iova =
		(pins->last_iova / IOVA_GRAIN + 1) * IOVA_GRAIN % IOVA_LIMIT +
		(uintptr_t)pin->buf % IOVA_GRAIN;

	pins->last_iova = iova + pin->listing.len;
	return iova;
}

/* A write by the CPU can replace a page that was pinned read-only. */
static unsigned int access_of(uint32_t flags)
{
	return IBV_ACCESS_LOCAL_WRITE |
	       (flags & BRAID_LISTED_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (flags & BRAID_LISTED_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (flags & BRAID_LISTED_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static bool list(struct braid_pins *pins, struct braid_pin *pin)
{
	struct braid_listing *listing = &pin->listing;
	struct braid_error error;
	bool unmapped;

	pin->slot = braid_directory_free_slot(pins->directory, pin->key);
	if (!pin->slot) {
		explain(pins, pin, "the directory has no room", false);
		return false;
	}
	listing->iova = new_iova(pins, pin);
	listing->flags |= pins->flags;
	do
		pin->mr = ibv_reg_mr_iova2(pins->device->pd, pin->buf,
					   listing->len, listing->iova,
					   access_of(listing->flags));
	while (!pin->mr && braid_cache_give_way());
	if (pin->mr) {
		listing->rkey = pin->mr->rkey;
		braid_slot_write(pin->slot, pin->key, listing);
		return true;
	}
	unmapped = errno == EFAULT;
	braid_device_error(&error, pins->device->id.name, "a memory region");
	explain(pins, pin, error.data, unmapped);
	return false;
}

static void withdraw(struct braid_pin *pin)
{
	if (!pin->mr)
		return;
	memset(pin->slot, 0, sizeof(*pin->slot));
	ibv_dereg_mr(pin->mr);
	pin->mr = NULL;
}

/* The first object is the program, which is never unloaded. */
static int holds(struct dl_phdr_info *object, size_t size, void *arg)
{
	const struct braid_pin *pin = arg;

	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    braid_within((uintptr_t)pin->buf, pin->listing.len,
				 object->dlpi_addr + segment->p_vaddr,
				 segment->p_memsz))
			return 1;
	}
	return -1;
}

static bool guard(struct braid_pins *pins, struct braid_pin *pin,
		  struct braid_error *error)
{
	if (!pins->joined && braid_cache_join_guards(&pins->user, error))
		return false;
	pins->joined = true;
	if (braid_cache_guard(&pin->guard, pin->buf, pin->listing.len))
		return true;
	braid_error_format(error, FI_EINVAL,
			   "userfaultfd(2) cannot watch its pages");
	return false;
}

/* Whether the region's pages cannot change unnoticed. */
static bool secure(struct braid_pins *pins, struct braid_pin *pin)
{
	struct braid_error error, advice;

	pin->guarded = guard(pins, pin, &error);
	if (pin->guarded || braid_params.pin_unwatched ||
	    (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED &&
	     dl_iterate_phdr(holds, pin) > 0))
		return true;
	braid_error_format(&advice, error.code,
			   "%.180s; see FI_BRAID_PIN_UNWATCHED", error.data);
	explain(pins, pin, advice.data, false);
	return false;
}

static void renew(struct braid_pins *pins, struct braid_pin *pin,
		  unsigned int alert)
{
	if (pin->guarded && pin->guard.lost) {
		explain(pins, pin, "its pages have changed", true);
		braid_pin_remove(pins, pin);
	} else if (pin->guarded && alert) {
		withdraw(pin);
	} else if (!pin->mr && !list(pins, pin)) {
		braid_pin_remove(pins, pin);
	}
}

void braid_pin_add(struct braid_pins *pins, struct braid_pin *pin)
{
	if (pin->listing.len > braid_params.pin_size - pins->bytes) {
		explain(pins, pin, "it is over FI_BRAID_PIN_SIZE", !pin->buf);
		return;
	}
	if (!secure(pins, pin))
		return;
	pin->wanted = true;
	pins->bytes += pin->listing.len;
	braid_list_add(&pins->all, &pin->entry);
	renew(pins, pin, braid_guard_alert());
}

void braid_pin_remove(struct braid_pins *pins, struct braid_pin *pin)
{
	if (!pin->wanted)
		return;
	withdraw(pin);
	if (pin->guarded)
		braid_guard_del(&pin->guard);
	braid_list_del(&pin->entry);
	pins->bytes -= pin->listing.len;
	pin->wanted = false;
}

void braid_pins_review(struct braid_pins *pins)
{
	unsigned int alert = braid_guard_alert();

	braid_list_for_each_safe(pos, &pins->all)
		renew(pins, pin_of(pos), alert);
	pins->user.answered = alert;
}

void braid_pins_add_flag(struct braid_pins *pins, uint32_t flag)
{
	if (!pins->directory || pins->flags & flag)
		return;
	pins->flags |= flag;
	braid_list_for_each(pos, &pins->all)
		withdraw(pin_of(pos));
	braid_pins_review(pins);
}

int braid_pins_open(struct braid_pins *pins, const struct braid_device *device,
		    struct braid_directory *directory)
{
	if (getrandom(&pins->last_iova, sizeof(pins->last_iova), 0) < 0)
		return braid_refuse(FI_EIO, "cannot draw a random number: %s",
				    fi_strerror(errno));
	pins->device = device;
	pins->directory = directory;
	braid_list_init(&pins->all);
	return 0;
}

void braid_pins_close(struct braid_pins *pins)
{
	if (pins->joined)
		braid_cache_leave_guards(&pins->user);
	pins->joined = false;
}
