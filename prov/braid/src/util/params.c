/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of FI_BRAID_* variables, and what can be wrong with them. */
#include "util/params.h"

#include <stdarg.h>
#include <sys/resource.h>

#include <rdma/fi_ext_braid.h>

#include "util/log.h"
#include "util/parse.h"

#define PREFIX "FI_BRAID_"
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

static const struct kind {
	bool (*parse)(const char *text, size_t *value);
	const char *noun, *forms; /* of what is expected */
} counted = { braid_parse_count, "a number", "" },
  sized = { braid_parse_size, "a size",
	    " bytes, such as 65536, 64K or 1.5GiB" },
  timed = { braid_parse_ms, "a time", " ms, such as 500ms, 30s or 2min" },
  switched = { braid_parse_switch, "a switch", ": yes, no, on or off" };

static struct number {
	const char *name;
	const char *variable;
	size_t *value;
	size_t initial, min, max;
	const char *help;
	const struct kind
		*kind; /* NULL: a switch if `max` is 1, else a count */
} numbers[] = {
	{ "lanes", "FI_BRAID_LANES", &braid_params.lanes, 2, 1,
	  FI_BRAID_MAX_LANES, "RC queue pairs in one connection", NULL },
	{ "stripe_min", "FI_BRAID_STRIPE_MIN", &braid_params.stripe_min,
	  BRAID_STRIPE_MIN, 1024, SIZE_MAX,
	  "Bytes from which a transfer is spread over all lanes; unless this is set, RMA and MSG sends need more on a fast port",
	  &sized },
	{ "timeout", "FI_BRAID_TIMEOUT", &braid_params.timeout_ms, 10000, 100,
	  3600000,
	  "Milliseconds after which a silent peer is given up; unless this is set, connecting and resuming have two minutes",
	  &timed },
	{ "lane_timeout", "FI_BRAID_LANE_TIMEOUT",
	  &braid_params.lane_timeout_ms, 1000, 10, 3600000,
	  "Milliseconds after which a silent lane is replaced; at most a quarter of the time that its peer has",
	  &timed },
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
	{ "one_fabric", "FI_BRAID_ONE_FABRIC", &braid_params.one_fabric, 0, 0,
	  1,
	  "1 gives all devices one fabric name, where 0 gives each its subnet's",
	  NULL },
	{ "hmem", "FI_BRAID_HMEM", &braid_params.hmem, 0, 0, 1,
	  "1 offers FI_HMEM although the driver takes no dmabuf and no known peer-memory module is loaded",
	  NULL },
	{ "workers", "FI_BRAID_WORKERS", &braid_params.workers, 0, 1,
	  BRAID_MOST_WORKERS,
	  "Sets of a domain's endpoints that threads can use without a common lock",
	  NULL },
	{ "cache_size", "FI_BRAID_CACHE_SIZE", &braid_params.cache_size,
	  1 << 30, 0, SIZE_MAX,
	  "Bytes of idle registrations that a domain keeps for RDM endpoints; 0 keeps none",
	  &sized },
	{ "pin_size", "FI_BRAID_PIN_SIZE", &braid_params.pin_size, 0, 0,
	  SIZE_MAX,
	  "Bytes of regions with the application's keys, or with FI_RMA_EVENT, that a domain gives to the device; 0 leaves all to software",
	  &sized },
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
	  &sized },
	{ "queue_depth", "FI_BRAID_QUEUE_DEPTH", &braid_params.queue_depth, 47,
	  1, 4080,
	  "Operations that an RDM connection gives to the device at a time; more wait in software",
	  NULL },
	{ "max_connections", "FI_BRAID_MAX_CONNECTIONS",
	  &braid_params.max_connections, 0, 0, 1 << 24,
	  "Connections from which an RDM endpoint parks those that are least used; 0 takes the number from the device",
	  NULL },
};

static const struct list {
	const char *name, *variable;
	const char **value;
	const char *help;
	const char *in_verbs; /* the verbs provider's variable for the same */
} lists[] = {
	{ "iface", "FI_BRAID_IFACE", &braid_params.iface,
	  "Network interfaces or subnets to offer, parted by commas or spaces; a leading ^ offers all others",
	  "FI_VERBS_IFACE" },
	{ "device", "FI_BRAID_DEVICE", &braid_params.device,
	  "RDMA devices or DEVICE:PORT to offer, parted by commas or spaces; a leading ^ offers all others",
	  "FI_VERBS_DEVICE_NAME" },
};

/* What the user has typed for each of `numbers`, or NULL. */
static const char *typed[count_of(numbers)];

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

static const struct kind *kind_of(const struct number *number)
{
	if (number->kind)
		return number->kind;
	return number->max == 1 ? &switched : &counted;
}

static bool parse(const struct number *number, const char *text, size_t *value)
{
	return kind_of(number)->parse(text, value) && *value >= number->min &&
	       *value <= number->max && (!is_width(number) || *value % 32 == 0);
}

static bool is_set(const size_t *value)
{
	size_t i = 0;

	while (numbers[i].value != value)
		i++;
	return typed[i] != NULL;
}

static void derive(void)
{
	braid_params.stripe_min_is_set = is_set(&braid_params.stripe_min);
	braid_params.connect_ms = braid_params.accept_ms = CONNECT_MS;
	braid_params.resume_ms = RESUME_MS;
	if (is_set(&braid_params.timeout_ms)) {
		braid_params.connect_ms = braid_params.resume_ms =
			braid_params.timeout_ms;
		braid_params.accept_ms =
			ACCEPT_TIMEOUTS * braid_params.timeout_ms;
	}
	braid_params.lane_timeout_ms =
		braid_min(braid_params.lane_timeout_ms,
			  braid_params.resume_ms / LANE_TIMEOUTS);
	braid_params.resume_ms -= braid_params.lane_timeout_ms;
}

/* A variable that is blank counts as not set. */
static const char *read_text(const char *name, const char *variable,
			     bool from_libfabric)
{
	char *text = NULL;

	if (!from_libfabric)
		text = getenv(variable);
	else if (fi_param_get_str(&braid_provider, name, &text))
		text = NULL;
	return braid_is_blank(text) ? NULL : text;
}

/* Numbers are read as strings: libfabric would take "two" for 0. */
static void load(bool from_libfabric)
{
	for (size_t i = 0; i < count_of(numbers); i++) {
		struct number *number = &numbers[i];

		if (number->value == &braid_params.pin_size)
			number->initial = default_pin_size();
		if (number->value == &braid_params.workers)
			number->initial = default_workers();
		if (from_libfabric)
			fi_param_define(&braid_provider, number->name,
					FI_PARAM_STRING, "%s (default: %zu)",
					number->help, number->initial);
		typed[i] = read_text(number->name, number->variable,
				     from_libfabric);
		if (!typed[i] || !parse(number, typed[i], number->value))
			*number->value = number->initial;
	}
	derive();
	for (size_t i = 0; i < count_of(lists); i++) {
		if (from_libfabric)
			fi_param_define(&braid_provider, lists[i].name,
					FI_PARAM_STRING, "%s (default: all)",
					lists[i].help);
		*lists[i].value = read_text(lists[i].name, lists[i].variable,
					    from_libfabric);
	}
}

void braid_params_load(void)
{
	load(true);
}

void braid_params_load_environment(void)
{
	load(false);
}

void braid_remark(const struct braid_review *review, const char *variable,
		  const char *fmt, ...)
{
	char text[400];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (review)
		review->note(review, variable, text);
	else
		braid_tell("%s", text);
}

int braid_params_check(const struct braid_review *review)
{
	int ret = 0;

	for (size_t i = 0; i < count_of(numbers); i++) {
		const struct number *number = &numbers[i];
		const struct kind *kind = kind_of(number);
		size_t value;

		if (!typed[i] || parse(number, typed[i], &value))
			continue;
		ret = -FI_EINVAL;
		if (is_width(number))
			braid_remark(review, number->variable,
				     "%s=%.80s is not 0, 32 or 64",
				     number->variable, typed[i]);
		else
			braid_remark(review, number->variable,
				     "%s=%.80s is not %s from %zu to %zu%s",
				     number->variable, typed[i], kind->noun,
				     number->min, number->max, kind->forms);
	}
	return ret;
}

static bool is_known(const char *variable)
{
	for (size_t i = 0; i < count_of(numbers); i++)
		if (!strcmp(variable, numbers[i].variable))
			return true;
	for (size_t i = 0; i < count_of(lists); i++)
		if (!strcmp(variable, lists[i].variable))
			return true;
	return false;
}

static bool is_in_mebi(const struct number *number, const char *text)
{
	size_t value;

	return number->kind == &timed && text && strchr(text, 'M') &&
	       braid_parse_count(text, &value);
}

void braid_params_review(const struct braid_review *review)
{
	for (size_t i = 0; i < count_of(numbers); i++)
		if (is_in_mebi(&numbers[i], typed[i]))
			braid_remark(
				review, numbers[i].variable,
				"%s=%s counts in units of 1048576 ms; for minutes, write min",
				numbers[i].variable, typed[i]);
	for (char **entry = environ; entry && *entry; entry++) {
		char name[80];

		if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="),
			 *entry);
		if (!is_known(name))
			braid_remark(
				review, name,
				"%s is ignored: braid has no such setting, see fi_braid(7)",
				name);
	}
}

void braid_params_review_verbs(const struct braid_review *review)
{
	for (size_t i = 0; i < count_of(lists); i++) {
		const char *text = getenv(lists[i].in_verbs);

		if (!braid_is_blank(text) && !*lists[i].value)
			braid_remark(
				review, lists[i].in_verbs,
				"%s=%.80s is the verbs provider's, and braid ignores it: set %s",
				lists[i].in_verbs, text, lists[i].variable);
	}
}

void braid_params_review_provider(const struct braid_review *review)
{
	const char *names = getenv("FI_PROVIDER");
	const char *name = names ? strcasestr(names, "braid") : NULL;

	if (name && *names != '^' &&
	    ((name > names && strchr(BRAID_SPACES, name[-1])) ||
	     strspn(name + strlen("braid"), BRAID_SPACES)))
		braid_remark(
			review, "FI_PROVIDER",
			"libfabric takes a space for part of a name, so FI_PROVIDER=\"%.80s\" leaves braid out",
			names);
}
