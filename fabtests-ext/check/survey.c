/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Chooses the address to check, and describes its host and device. */
#include "check.h"

#include <infiniband/verbs.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

struct wishes {
	const struct check_options *options;
	const char *met_at, *far;
};

/* Unlike a failure, a skip names no line of the source, which is not at fault.
 */
static _Noreturn FX_PRINTF(1) void refuse(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fx_skip(text);
}

static struct fi_info *ask(const char *device, const char *node, uint64_t flags)
{
	struct fi_info *hints = fx_hints(&(struct fx_config){ 0 });
	struct fi_info *info = NULL;

	hints->domain_attr->name = device ? strdup(device) : NULL;
	fi_getinfo(FX_API, node, NULL, flags, hints, &info);
	fi_freeinfo(hints);
	return info;
}

/* The hosts may have met over a network that has no RDMA. */
static struct fi_info *choose(const struct wishes *wishes)
{
	const char *device = wishes->options->device;
	const char *address = wishes->options->address;
	struct fi_info *info = NULL;

	if (address)
		return ask(device, address, FI_SOURCE);
	/* A link-local address has its owner's scope, so it has no route here.
	 */
	if (wishes->far && !strchr(wishes->far, '%')) {
		info = ask(device, wishes->far, 0);
		if (!info)
			refuse("no RDMA address of this host reaches the peer's %s: see fi_braid_doctor %s, or give both ends --address",
			       wishes->far, wishes->far);
	}
	if (!info && wishes->met_at)
		info = ask(device, wishes->met_at, FI_SOURCE);
	return info ? info : ask(device, NULL, 0);
}

/* The devices that braid offers, but for one; each follows a space. */
static const char *list_devices(const char *except)
{
	static char text[256];
	struct fi_info *list = ask(NULL, NULL, 0);
	int len = 0;

	for (struct fi_info *info = list; info; info = info->next) {
		const char *name = info->domain_attr->name;
		const struct fi_info *first = list;

		while (strcmp(first->domain_attr->name, name) != 0)
			first = first->next;
		if (first == info && strcmp(name, except) != 0 &&
		    len < (int)sizeof(text))
			len += snprintf(text + len, sizeof(text) - len, " %s",
					name);
	}
	fi_freeinfo(list);
	return text;
}

static _Noreturn void explain_nothing(const struct check_options *options)
{
	const char *devices = list_devices("");

	if (!*devices)
		refuse("braid offers no device here: fi_braid_doctor tells why");
	if (options->address)
		refuse("'%s' is not an address of %s: fi_braid_doctor lists them",
		       options->address,
		       options->device ? options->device
				       : "an RDMA device here");
	refuse("braid offers no device '%s', but has:%s", options->device,
	       devices);
}

/* A software device has no driver in sysfs, but describes itself. */
static const char *driver_of(const struct fi_device_attr *device)
{
	static char text[80] = "unknown";
	char path[128];
	FILE *file;

	if (device->driver)
		return device->driver;
	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/node_desc",
		 device->name);
	file = fopen(path, "re");
	if (file && fgets(text, sizeof(text), file))
		*strchrnul(text, '\n') = '\0';
	if (file)
		fclose(file);
	return text;
}

static void print_limits(FILE *to, const struct ibv_device_attr *attr)
{
	fprintf(to,
		"device limits: max_qp %d, max_qp_wr %d, max_sge %d, max_cq %d, max_cqe %d,\n"
		"    max_mr %d, max_mr_size %llu, max_mw %d, max_srq %d, max_srq_wr %d,\n"
		"    max_qp_rd_atom %d, atomic_cap %d, device_cap_flags %#x, ports %d\n",
		attr->max_qp, attr->max_qp_wr, attr->max_sge, attr->max_cq,
		attr->max_cqe, attr->max_mr,
		(unsigned long long)attr->max_mr_size, attr->max_mw,
		attr->max_srq, attr->max_srq_wr, attr->max_qp_rd_atom,
		attr->atomic_cap, attr->device_cap_flags, attr->phys_port_cnt);
}

static void describe_device(FILE *to, const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	struct ibv_device_attr attr;

	for (size_t i = 0; list && list[i] && !context; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			context = ibv_open_device(list[i]);
	if (context && !ibv_query_device(context, &attr))
		print_limits(to, &attr);
	else
		fprintf(to, "device limits: libibverbs cannot query %s\n",
			name);
	if (context)
		ibv_close_device(context);
	if (list)
		ibv_free_device_list(list);
}

static void describe_process(FILE *to, const struct utsname *system)
{
	struct rlimit locked;

	CHECK_OK(getrlimit(RLIMIT_MEMLOCK, &locked));
	fprintf(to, "system: %s %s %s, %ld processors, user %u\n",
		system->sysname, system->release, system->machine,
		sysconf(_SC_NPROCESSORS_ONLN), getuid());
	fprintf(to, "libfabric: %s\n", fi_tostr(&(int){ 0 }, FI_TYPE_VERSION));
	if (locked.rlim_cur == RLIM_INFINITY)
		fputs("locked memory: unlimited\n", to);
	else
		fprintf(to, "locked memory: %llu KiB\n",
			(unsigned long long)locked.rlim_cur / FX_KIB);
	for (char **entry = environ; *entry; entry++)
		if (!strncmp(*entry, "FI_", strlen("FI_")))
			fprintf(to, "variable: %s\n", *entry);
}

static void survey(void *shared, const void *arg)
{
	const struct wishes *wishes = arg;
	struct check_host *host = shared;
	const struct fi_device_attr *device;
	const struct fi_link_attr *link;
	struct utsname system;
	struct fi_info *info;
	const char *others;
	FILE *details;

	CHECK_OK(setenv("FI_PROVIDER", "braid", 1));
	CHECK_OK(uname(&system));
	info = choose(wishes);
	if (!info)
		explain_nothing(wishes->options);
	device = info->nic->device_attr;
	link = info->nic->link_attr;
	others = list_devices(device->name);
	snprintf(host->address, sizeof(host->address), "%s", link->address);
	snprintf(
		host->summary, sizeof(host->summary),
		"%s, %s at %s: driver %s, firmware %s, %s, %g Gbit/s, MTU %zu%s%s",
		system.nodename, device->name, link->address, driver_of(device),
		*device->firmware ? device->firmware : "none",
		link->network_type, (double)link->speed / 1e9, link->mtu,
		*others ? "\n           not checked (see --device):" : "",
		others);

	details = fmemopen(host->details, sizeof(host->details) - 1, "w");
	CHECK(details);
	describe_process(details, &system);
	describe_device(details, device->name);
	fputs(fi_tostr(info, FI_TYPE_INFO), details);
	fclose(details);
	fi_freeinfo(info);
}

void check_survey(const struct check_options *options, const char *met_at,
		  const char *far, struct check_host *host)
{
	check_in_child(survey, &(struct wishes){ options, met_at, far }, host,
		       sizeof(*host));
}
