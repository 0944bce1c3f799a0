/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checks what all devices need: modules, drivers, locked memory, the cache. */
#include "doctor.h"

#include <glob.h>
#include <ifaddrs.h>
#include <sys/resource.h>

#include <rdma/rdma_cma.h>

#include "mem/cache.h"
#include "sysfs.h"
#include "util/params.h"
#include "words.h"

/* Enough for the queues and buffers of a few endpoints, and some user data. */
#define ENOUGH_MEMLOCK (256ULL << 20)

static char *soft_roce_command(void)
{
	const char *netdev = "NETDEV";
	struct ifaddrs *addrs = NULL;
	char *command;

	getifaddrs(&addrs);
	for (const struct ifaddrs *ifa = addrs; ifa; ifa = ifa->ifa_next) {
		if (ifa->ifa_addr && ifa->ifa_addr->sa_family == AF_INET &&
		    !(ifa->ifa_flags & IFF_LOOPBACK) &&
		    !strchr(ifa->ifa_name, ':')) {
			netdev = ifa->ifa_name;
			break;
		}
	}
	command = doctor_format("rdma link add rxe0 type rxe netdev %s",
				doctor_quote(netdev).s);
	freeifaddrs(addrs);
	return command;
}

static bool scanned(const struct braid_scan *scan, const char *name)
{
	for (size_t i = 0; i < scan->device_count; i++)
		if (!strcmp(scan->devices[i].device.id.name, name))
			return true;
	return false;
}

/* The kernel has the device, but libibverbs does not list it. */
static void report_hidden(struct doctor_report *report, const char *name)
{
	if (doctor_exists("/dev/infiniband"))
		doctor_problem(
			report, "no-user-driver",
			doctor_format(
				"the kernel has %s, but libibverbs has no driver for it, or its file is missing from /dev/infiniband",
				name),
			doctor_format("apt-get install ibverbs-providers"));
	else
		doctor_problem(
			report, "no-device-file",
			doctor_format(
				"the kernel has %s, but there is no /dev/infiniband; a container must be given that directory",
				name),
			doctor_format("udevadm trigger --action=add"));
}

static void check_devices(struct doctor_report *report, bool have_verbs)
{
	glob_t found = { 0 };

	glob("/sys/class/infiniband/*", 0, NULL, &found);
	if (!found.gl_pathc && !report->scan.device_count)
		doctor_problem(
			report, "no-device",
			doctor_format(
				"there is no RDMA device; load the card's driver (such as mlx5_ib or irdma), or add a Soft-RoCE device"),
			soft_roce_command());
	for (size_t i = 0; have_verbs && i < found.gl_pathc; i++)
		if (!scanned(&report->scan, basename(found.gl_pathv[i])))
			report_hidden(report, basename(found.gl_pathv[i]));
	globfree(&found);
}

static bool check_module(struct doctor_report *report, const char *module,
			 const char *evidence, const char *purpose)
{
	if (doctor_exists("%s", evidence))
		return true;
	doctor_problem(
		report, "module-not-loaded",
		doctor_format("the kernel module %s, which %s, is not loaded",
			      module, purpose),
		doctor_format("modprobe %s", module));
	return false;
}

void doctor_check_kernel(struct doctor_report *report)
{
	/* This comes first, because it may load the module. */
	struct rdma_event_channel *channel = rdma_create_event_channel();
	int cm_errno = errno;

	check_devices(report, check_module(report, "ib_uverbs",
					   "/sys/class/infiniband_verbs",
					   "lets programs use RDMA devices"));
	if (channel)
		rdma_destroy_event_channel(channel);
	else if (check_module(report, "rdma_ucm", "/sys/class/misc/rdma_cm",
			      "resolves addresses and makes connections") &&
		 report->scan.device_count)
		doctor_problem(
			report, "cm-unusable",
			doctor_format("cannot open /dev/infiniband/rdma_cm: %s",
				      strerror(cm_errno)),
			doctor_format("chmod a+rw /dev/infiniband/rdma_cm"));
}

void doctor_check_memlock(struct doctor_report *report)
{
	struct rlimit limit;
	char *fix;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur >= ENOUGH_MEMLOCK)
		return;
	if (limit.rlim_max >= ENOUGH_MEMLOCK)
		fix = doctor_format("ulimit -l \"$(ulimit -Hl)\"");
	else
		fix = doctor_format(
			"echo '* - memlock unlimited' >/etc/security/limits.d/rdma.conf # then log in again");
	doctor_problem(
		report, "low-memlock",
		doctor_format(
			"the locked-memory limit (ulimit -l) is %llu KiB; queues and registered memory count against it, so allow %llu MiB or more",
			(unsigned long long)limit.rlim_cur >> 10,
			ENOUGH_MEMLOCK >> 20),
		fix);
}

static void report_no_cache(struct doctor_report *report, const char *cause,
			    const char *fix)
{
	doctor_warning(
		report, "cache-off",
		doctor_format(
			"the registration cache is off, which slows large RDM transfers: %s",
			cause),
		doctor_format("%s", fix));
}

/* With no device, the kernel may not say how fork(2) treats pinned pages. */
void doctor_check_cache(struct doctor_report *report)
{
	struct braid_error error;

	if (!braid_params.cache_size)
		report_no_cache(report, "FI_BRAID_CACHE_SIZE is 0",
				"unset FI_BRAID_CACHE_SIZE");
	else if (report->scan.device_count && braid_cache_probe(&error))
		report_no_cache(report, error.data,
				"uname -r; grep Seccomp: /proc/self/status");
}
