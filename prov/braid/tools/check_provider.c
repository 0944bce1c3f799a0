/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Asks libfabric whether it has loaded braid, and finds out why not. */
#include "doctor.h"

#include <dlfcn.h>

#include "sysfs.h"
#include "words.h"

#define MODULE "libbraid-fi.so"

static bool libfabric_lists_braid(uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *list = NULL;
	bool found = false;

	if (hints) {
		hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
		hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR |
					      FI_MR_ALLOCATED | FI_MR_PROV_KEY;
		hints->fabric_attr->prov_name = doctor_format("braid");
	}
	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, flags, hints, &list);
	for (const struct fi_info *info = list; info; info = info->next)
		found |= !strcmp(info->fabric_attr->prov_name, "braid");
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return found;
}

/* Where the module is, of the places that libfabric and we know; or NULL. */
static char *find_module_dir(const char *path)
{
	char *dirs = doctor_format("%s:%s", path ? path + (*path == '@') : "",
				   BRAID_MODULE_DIR);
	char *found = NULL;

	for (char *rest = dirs; rest && !found;) {
		const char *dir = strsep(&rest, ":");

		if (*dir && doctor_exists("%s/" MODULE, dir))
			found = doctor_format("%s", dir);
	}
	free(dirs);
	return found;
}

/* libfabric reports a failed dlopen() only in its debug builds. */
static bool check_loads(struct doctor_report *report, const char *dir)
{
	char *file = doctor_format("%s/" MODULE, dir);
	void *module = dlopen(file, RTLD_NOW);

	if (module)
		dlclose(module);
	else
		doctor_problem(
			report, "provider-does-not-load",
			doctor_format("%s", dlerror()),
			doctor_format("ldd -r %s", doctor_quote(file).s));
	free(file);
	return module != NULL;
}

static void report_missing(struct doctor_report *report)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	char *dir = find_module_dir(path);

	if (!dir || check_loads(report, dir))
		doctor_problem(
			report, "provider-not-found",
			doctor_format(
				"libfabric does not find " MODULE " in %s%s",
				path ? "FI_PROVIDER_PATH=" : "",
				path ? path
				     : "its own directory, and FI_PROVIDER_PATH is not set"),
			doctor_format("export FI_PROVIDER_PATH=%s",
				      doctor_quote(dir ? dir : "DIRECTORY").s));
	free(dir);
}

/* The variables that can hide braid, each after a space. */
static char *list_variables(void)
{
	char *names = doctor_format("%s", getenv("FI_PROVIDER") ? " FI_PROVIDER"
								: "");

	for (char **entry = environ; *entry; entry++) {
		char *before = names;

		if (strncmp(*entry, "FI_BRAID_", strlen("FI_BRAID_")) != 0)
			continue;
		names = doctor_format("%s %.*s", before,
				      (int)strcspn(*entry, "="), *entry);
		free(before);
	}
	return names;
}

static void report_silent(struct doctor_report *report)
{
	char *names = list_variables();

	doctor_problem(
		report, "provider-offers-nothing",
		doctor_format(
			"libfabric has loaded braid, but fi_getinfo returns nothing from it%s%s",
			*names ? "; check the values of" : "", names),
		*names ? doctor_format("unset%s", names)
		       : doctor_format("FI_LOG_LEVEL=info fi_info -p braid"));
	free(names);
}

void doctor_check_provider(struct doctor_report *report)
{
	if (!libfabric_lists_braid(FI_PROV_ATTR_ONLY))
		report_missing(report);
	else if (!doctor_problem_count(report) && !libfabric_lists_braid(0))
		report_silent(report);
}
