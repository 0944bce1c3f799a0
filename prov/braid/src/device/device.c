/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening verbs devices, and putting their failures into words. */
#include "device/device.h"
#include "util/log.h"

#include <sys/resource.h>

struct braid_device_id braid_device_identify(struct ibv_device *verbs)
{
	struct braid_device_id id = {
		.index = ibv_get_device_index(verbs),
		.guid = be64toh(ibv_get_device_guid(verbs)),
	};

	snprintf(id.name, sizeof(id.name), "%s", ibv_get_device_name(verbs));
	return id;
}

bool braid_device_same(const struct braid_device_id *a,
		       const struct braid_device_id *b)
{
	/* A kernel that gives no index leaves the name to tell them apart. */
	return a->index == b->index && a->guid == b->guid &&
	       (a->index >= 0 || !strcmp(a->name, b->name));
}

int braid_device_view(struct braid_device *device, struct ibv_context *context,
		      struct braid_error *error)
{
	int ret = ibv_query_device(context, &device->attr);
	const struct braid_driver *driver;

	device->context = context;
	device->id = braid_device_identify(context->device);
	device->iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
	if (ret)
		return braid_error_set(error, ret, "cannot query %s: %s",
				       device->id.name, fi_strerror(ret));
	driver = braid_driver_find(context, &device->attr);
	device->quirks = driver->quirks;
	device->max_inline = driver->max_inline;
	return 0;
}

int braid_device_open(struct braid_device *device, struct ibv_device *verbs,
		      struct braid_error *error)
{
	int ret;

	device->id = braid_device_identify(verbs);
	device->context = NULL;
	if (verbs->transport_type != IBV_TRANSPORT_IWARP &&
	    verbs->transport_type != IBV_TRANSPORT_IB)
		return braid_error_set(
			error, FI_ENODEV,
			"%s is not an InfiniBand, RoCE or iWARP device",
			device->id.name);
	device->context = ibv_open_device(verbs);
	if (!device->context)
		return braid_device_error(error, device->id.name,
					  "a device context");
	ret = braid_device_view(device, device->context, error);
	if (ret)
		braid_device_close(device);
	return ret;
}

int braid_device_open_name(struct braid_device *device, const char *name,
			   struct braid_error *error)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	int ret = braid_error_set(error, FI_ENODEV,
				  "there is no RDMA device named %s", name);

	if (!list)
		return braid_error_check_descriptors(error);
	for (struct ibv_device **verbs = list; *verbs; verbs++)
		if (!strcmp(ibv_get_device_name(*verbs), name))
			ret = braid_device_open(device, *verbs, error);
	ibv_free_device_list(list);
	return ret ? braid_error_check_descriptors(error) : 0;
}

void braid_device_close(struct braid_device *device)
{
	if (device->context)
		ibv_close_device(device->context);
	device->context = NULL;
}

int braid_device_error(struct braid_error *error, const char *device,
		       const char *what)
{
	int code = -braid_errno();
	struct rlimit limit;

	/* mmap() reports the limit as EAGAIN, which would invite a retry. */
	if (code == EAGAIN)
		code = ENOMEM;
	if ((code == ENOMEM || code == EPERM) &&
	    !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		return braid_error_set(
			error, code,
			"cannot make %s on %s: %s; the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l) is %llu KiB",
			what, device, fi_strerror(code),
			(unsigned long long)limit.rlim_cur >> 10);
	return braid_error_set(error, code, "cannot make %s on %s: %s", what,
			       device, fi_strerror(code));
}

int braid_device_refuse(const struct braid_device *device, const char *what)
{
	struct braid_error error;
	int ret = braid_device_error(&error, device->id.name, what);

	braid_warn("%s", error.data);
	return ret;
}

static const struct {
	enum ibv_wc_status status;
	int code;
	const char *meaning;
} wc_errors[] = {
	{ IBV_WC_WR_FLUSH_ERR, FI_ECANCELED, "the queue pair was shut down" },
	{ IBV_WC_LOC_LEN_ERR, FI_ETRUNC,
	  "a message was longer than its buffer" },
	{ IBV_WC_LOC_PROT_ERR, FI_EACCES,
	  "a local buffer is outside its region, or the region does not allow this use" },
	{ IBV_WC_REM_ACCESS_ERR, FI_EACCES,
	  "the peer has no region with this key, range and access" },
	{ IBV_WC_REM_INV_REQ_ERR, FI_EREMOTEIO,
	  "the peer refused the request, as it does when its receive buffer is too short" },
	{ IBV_WC_REM_OP_ERR, FI_EREMOTEIO,
	  "the peer could not carry out the request" },
	{ IBV_WC_RETRY_EXC_ERR, FI_ETIMEDOUT, "the peer stopped answering" },
	{ IBV_WC_RNR_RETRY_EXC_ERR, FI_ENORX,
	  "the peer has no receive posted" },
};

void braid_wc_error(struct braid_error *error, const char *device,
		    enum ibv_wc_status status, bool receive)
{
	const char *meaning = "the device failed a request";
	int code = FI_EIO;

	/* Soft-RoCE gives a short receive one of these, by its version. */
	if (receive && (status == IBV_WC_REM_INV_REQ_ERR ||
			status == IBV_WC_LOC_QP_OP_ERR))
		status = IBV_WC_LOC_LEN_ERR;
	for (size_t i = 0; i < count_of(wc_errors); i++) {
		if (wc_errors[i].status == status) {
			code = wc_errors[i].code;
			meaning = wc_errors[i].meaning;
		}
	}
	braid_error_format(error, code, "%s (%s: %s)", meaning, device,
			   ibv_wc_status_str(status));
}
