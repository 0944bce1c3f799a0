/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of FI_BRAID_* variables, and their parsing. */
#include "util/params.h"

#include <ctype.h>
#include <sys/resource.h>

#include <rdma/fi_ext_braid.h>

#include "util/log.h"

#define SEPARATORS ", \t"
/* Unless FI_BRAID_TIMEOUT is set.  rdma_cm gives one request about 70 s. */
#define CONNECT_MS 120000
#define ACCEPT_TIMEOUTS 6
#define RESUME_MS 120000
/* A lane's time-out is at most this fraction of the peer's. */
#define LANE_TIMEOUTS 4
#define LEAST_PIN_SIZE (1 << 30)
#define USUAL_WORKERS 16
#define LOCKED_PER_WORKER (32 << 20)

struct braid_params braid_params;

static struct number {
	const char *name;
	const char *variable;
	size_t *value;
	size_t initial, min, max;
	const char *help;
	const char *rejected;
} numbers[] = {
	{ "lanes", "FI_BRAID_LANES", &braid_params.lanes, 2, 1,
	  FI_BRAID_MAX_LANES, "RC queue pairs in one connection", NULL },
	{ "stripe_min", "FI_BRAID_STRIPE_MIN", &braid_params.stripe_min,
	  BRAID_STRIPE_MIN, 1024, SIZE_MAX,
	  "Bytes from which a transfer is spread over all lanes; unless this is set, RMA and MSG sends need more on a fast port",
	  NULL },
	{ "timeout", "FI_BRAID_TIMEOUT", &braid_params.timeout_ms, 10000, 100,
	  3600000,
	  "Milliseconds after which a silent peer is given up; unless this is set, connecting and resuming have two minutes",
	  NULL },
	{ "lane_timeout", "FI_BRAID_LANE_TIMEOUT",
	  &braid_params.lane_timeout_ms, 1000, 10, 3600000,
	  "Milliseconds after which a silent lane is replaced; at most a quarter of the time that its peer has",
	  NULL },
	{ "resume", "FI_BRAID_RESUME", &braid_params.resume, 1, 0, 1,
	  "0 lets the loss of lane 0, or one refused operation, end a connection",
	  NULL },
	{ "repeat_writes", "FI_BRAID_REPEAT_WRITES",
	  &braid_params.repeat_writes, 0, 0, 1,
	  "1 repeats a write whose outcome a lost lane has left unknown, where 0 fails it",
	  NULL },
	{ "spread_ports", "FI_BRAID_SPREAD_PORTS", &braid_params.spread_ports,
	  0, 0, 1,
	  "1 places the lanes of a connection on all ports of the device",
	  NULL },
	{ "layered", "FI_BRAID_LAYERED", &braid_params.layered, 0, 0, 1,
	  "1 offers ofi_rxm and ofi_rxd over braid although FI_PROVIDER does not name them",
	  NULL },
	{ "workers", "FI_BRAID_WORKERS", &braid_params.workers, 0, 1,
	  BRAID_MOST_WORKERS,
	  "Sets of a domain's endpoints that threads can use without a common lock",
	  NULL },
	{ "cache_size", "FI_BRAID_CACHE_SIZE", &braid_params.cache_size,
	  1 << 30, 0, SIZE_MAX,
	  "Bytes of idle registrations that a domain keeps for RDM endpoints; 0 keeps none",
	  NULL },
	{ "pin_size", "FI_BRAID_PIN_SIZE", &braid_params.pin_size, 0, 0,
	  SIZE_MAX,
	  "Bytes of regions with the application's keys, or with FI_RMA_EVENT, that a domain gives to the device; 0 leaves all to software",
	  NULL },
	{ "pin_unwatched", "FI_BRAID_PIN_UNWATCHED",
	  &braid_params.pin_unwatched, 0, 0, 1,
	  "1 gives such a region to the device even where a change of its pages would go unnoticed",
	  NULL },
	{ "device_atomics", "FI_BRAID_DEVICE_ATOMICS",
	  &braid_params.device_atomics, 64, 0, 64,
	  "Bits of the narrowest RDM atomics that the device carries out: 64, 32, or 0 for none",
	  NULL },
	{ "unexpected_size", "FI_BRAID_UNEXPECTED_SIZE",
	  &braid_params.unexpected_size, 64 << 20, 0, SIZE_MAX,
	  "Bytes of unmatched messages from which an RDM endpoint holds its senders back",
	  NULL },
	{ "queue_depth", "FI_BRAID_QUEUE_DEPTH", &braid_params.queue_depth, 47,
	  1, 4080,
	  "Operations that an RDM connection gives to the device at a time; more wait in software",
	  NULL },
	{ "max_connections", "FI_BRAID_MAX_CONNECTIONS",
	  &braid_params.max_connections, 0, 0, 1 << 24,
	  "Connections from which an RDM endpoint parks those that are least used; 0 takes the number from the device",
	  NULL },
};

bool braid_parse_size(const char *text, size_t *value)
{
	static const char units[] = "KMG";
	unsigned long long number;
	unsigned int shift = 0;
	char *end;

	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	number = strtoull(text, &end, 10);
	if (*end) {
		const char *unit = strchr(units, toupper((unsigned char)*end));

		if (!unit || end[1])
			return false;
		shift = 10 * (unsigned int)(unit - units + 1);
	}
	if (errno || number > SIZE_MAX >> shift)
		return false;
	*value = (size_t)number << shift;
	return true;
}

bool braid_list_allows(const char *list, const char *name)
{
	bool empty = true;

	while (list && *(list += strspn(list, SEPARATORS))) {
		size_t len = strcspn(list, SEPARATORS);

		if (len == strlen(name) && !strncmp(list, name, len))
			return true;
		empty = false;
		list += len;
	}
	return empty;
}

static const char *read_string(const char *name)
{
	char *text = NULL;

	return fi_param_get_str(&braid_provider, name, &text) ? NULL : text;
}

/* With a rank on each CPU, half of the memory stays unpinned. */
static size_t default_pin_size(void)
{
	size_t share = (size_t)(sysconf(_SC_PHYS_PAGES) / 2 /
				sysconf(_SC_NPROCESSORS_ONLN)) *
		       (size_t)sysconf(_SC_PAGESIZE);
	struct rlimit locked = { RLIM_INFINITY, RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &locked);
	return braid_min(braid_max(share, LEAST_PIN_SIZE), locked.rlim_cur / 4);
}

/* A worker's CQ is locked memory: 2 MiB on most devices. */
static size_t default_workers(void)
{
	size_t wanted =
		braid_max((size_t)sysconf(_SC_NPROCESSORS_ONLN), USUAL_WORKERS);
	struct rlimit locked = { RLIM_INFINITY, RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &locked);
	return braid_min(braid_min(wanted, BRAID_MOST_WORKERS),
			 braid_max(locked.rlim_cur / LOCKED_PER_WORKER, 1));
}

static bool is_width(const struct number *number)
{
	return number->value == &braid_params.device_atomics;
}

/* Numbers are read as strings: libfabric would take "two" for 0. */
static void load_number(struct number *number)
{
	const char *text;
	size_t value;

	if (number->value == &braid_params.pin_size)
		number->initial = default_pin_size();
	if (number->value == &braid_params.workers)
		number->initial = default_workers();
	fi_param_define(&braid_provider, number->name, FI_PARAM_STRING,
			"%s (default: %zu)", number->help, number->initial);
	text = read_string(number->name);
	*number->value = number->initial;
	number->rejected = NULL;
	if (!text)
		return;
	if (braid_parse_size(text, &value) && value >= number->min &&
	    value <= number->max && (!is_width(number) || value % 32 == 0))
		*number->value = value;
	else
		number->rejected = text;
}

void braid_params_load(void)
{
	for (size_t i = 0; i < count_of(numbers); i++)
		load_number(&numbers[i]);
	braid_params.stripe_min_is_set = read_string("stripe_min") != NULL;
	braid_params.connect_ms = braid_params.accept_ms = CONNECT_MS;
	braid_params.resume_ms = RESUME_MS;
	if (read_string("timeout")) {
		braid_params.connect_ms = braid_params.resume_ms =
			braid_params.timeout_ms;
		braid_params.accept_ms =
			ACCEPT_TIMEOUTS * braid_params.timeout_ms;
	}
	braid_params.lane_timeout_ms =
		braid_min(braid_params.lane_timeout_ms,
			  braid_params.resume_ms / LANE_TIMEOUTS);
	braid_params.resume_ms -= braid_params.lane_timeout_ms;
	fi_param_define(
		&braid_provider, "iface", FI_PARAM_STRING,
		"Network interfaces to offer, parted by commas or spaces (default: all)");
	fi_param_define(
		&braid_provider, "device", FI_PARAM_STRING,
		"RDMA devices to offer, parted by commas or spaces (default: all)");
	braid_params.iface = read_string("iface");
	braid_params.device = read_string("device");
}

int braid_params_check(void)
{
	for (size_t i = 0; i < count_of(numbers); i++) {
		const struct number *number = &numbers[i];

		if (number->rejected && is_width(number))
			return braid_refuse(FI_EINVAL,
					    "%s=%s is not 0, 32 or 64",
					    number->variable, number->rejected);
		if (number->rejected)
			return braid_refuse(
				FI_EINVAL,
				"%s=%s is not a number from %zu to %zu",
				number->variable, number->rejected, number->min,
				number->max);
	}
	return 0;
}
