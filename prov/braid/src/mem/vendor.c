/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The few calls of CUDA, ROCr and Level Zero that braid makes.  Their types and
 * constants are restated here, and test/vendors holds them to the real headers.
 */
#include "mem/vendor.h"

#include <dlfcn.h>
#include <unistd.h>

struct query {
	void *library;
	int gpu;
	void *buf;
	size_t len;
	struct braid_dmabuf *dmabuf;
	struct braid_error *error;
};

/* Fills a structure that has one function pointer for each name. */
static int find_calls(const struct query *query, const char *const *names,
		      void *calls, size_t size)
{
	for (size_t i = 0; i < size / sizeof(void *); i++) {
		void *call = dlsym(query->library, names[i]);

		if (!call) {
			braid_error_format(query->error, FI_ENOSYS,
					   "its library is too old to have %s",
					   names[i]);
			return -FI_ENOSYS;
		}
		memcpy((void **)calls + i, &call, sizeof(call));
	}
	return 0;
}

static int check(const struct query *query, const char *call, int result)
{
	return result ? braid_error_set(query->error, FI_EINVAL,
					"%s fails with %#x", call,
					(unsigned int)result)
		      : 0;
}

enum {
	CUDA_CONTEXT = 1,
	CUDA_SYNC_MEMOPS = 6,
	CUDA_ORDINAL = 9,
	CUDA_DMABUF_FD = 1,
};

struct cuda {
	int (*get)(void *value, int attribute, unsigned long long ptr);
	int (*set)(const void *value, int attribute, unsigned long long ptr);
	int (*push)(void *context);
	int (*pop)(void **context);
	int (*device)(int *device, int ordinal);
	int (*retain)(void **context, int device);
	int (*release)(int device);
};

static const char *const cuda_names[] = {
	"cuPointerGetAttribute",
	"cuPointerSetAttribute",
	"cuCtxPushCurrent_v2",
	"cuCtxPopCurrent_v2",
	"cuDeviceGet",
	"cuDevicePrimaryCtxRetain",
	"cuDevicePrimaryCtxRelease_v2",
};

static int export_range(const struct query *query)
{
	static const char *const name = "cuMemGetHandleForAddressRange";
	int (*export)(void *handle, unsigned long long ptr, size_t size,
		      int type, unsigned long long flags);
	uintptr_t mask = (uintptr_t)getpagesize() - 1;
	uintptr_t start = (uintptr_t)query->buf & ~mask;
	uintptr_t end = ((uintptr_t)query->buf + query->len + mask) & ~mask;
	int ret = find_calls(query, &name, &export, sizeof(export));

	if (!ret)
		ret = check(query, name,
			    export(&query->dmabuf->fd, start, end - start,
				   CUDA_DMABUF_FD, 0));
	query->dmabuf->offset = (uintptr_t)query->buf - start;
	query->dmabuf->owned = !ret;
	return ret;
}

/*
 * Without SYNC_MEMOPS a cudaMemcpy() can return before its bytes are where a
 * NIC reads them, so peer memory needs it too.  Memory from cuMemMap() takes no
 * such attribute.
 */
static int export_in(const struct query *query, const struct cuda *cuda,
		     void *context)
{
	int ret = check(query, cuda_names[2], cuda->push(context));

	if (ret)
		return ret;
	cuda->set(&(unsigned int){ 1 }, CUDA_SYNC_MEMOPS,
		  (uintptr_t)query->buf);
	ret = export_range(query);
	cuda->pop(&context);
	return ret;
}

/* Memory from cuMemMap() has no context, and the thread may have none. */
static int export_cuda(const struct query *query)
{
	uintptr_t ptr = (uintptr_t)query->buf;
	int ordinal = 0, device = 0;
	void *context = NULL;
	struct cuda cuda;
	int ret = find_calls(query, cuda_names, &cuda, sizeof(cuda));

	if (!ret)
		ret = check(query, cuda_names[0],
			    cuda.get(&context, CUDA_CONTEXT, ptr));
	if (ret || context)
		return ret ? ret : export_in(query, &cuda, context);
	if ((ret = check(query, cuda_names[0],
			 cuda.get(&ordinal, CUDA_ORDINAL, ptr))) ||
	    (ret = check(query, cuda_names[4],
			 cuda.device(&device, ordinal))) ||
	    (ret = check(query, cuda_names[5], cuda.retain(&context, device))))
		return ret;
	ret = export_in(query, &cuda, context);
	cuda.release(device);
	return ret;
}

static int export_rocr(const struct query *query)
{
	static const char *const name = "hsa_amd_portable_export_dmabuf";
	int (*export)(const void *ptr, size_t size, int *fd, uint64_t *offset);
	int ret = find_calls(query, &name, &export, sizeof(export));

	if (!ret)
		ret = check(query, name,
			    export(query->buf, query->len, &query->dmabuf->fd,
				   &query->dmabuf->offset));
	query->dmabuf->owned = !ret;
	return ret;
}

enum {
	ZE_CONTEXT_DESC = 0xd,
	ZE_ALLOCATION_PROPERTIES = 0x17,
	ZE_EXPORT_FD = 0x1a,
	ZE_DMABUF = 2,
	ZE_DRIVER_SHIFT = 16, /* in libfabric's number of a GPU */
	ZE_MOST_DRIVERS = 16,
};

/* A context's description is the same, up to the flags. */
struct ze_export {
	int stype;
	const void *next;
	uint32_t flags;
	int fd;
};

struct ze_properties {
	int stype;
	void *next;
	int type;
	uint64_t id, page_size;
};

struct ze {
	int (*drivers)(uint32_t *count, void **drivers);
	int (*create)(void *driver, const struct ze_export *description,
		      void **context);
	int (*destroy)(void *context);
	int (*range)(void *context, const void *ptr, void **base, size_t *size);
	int (*properties)(void *context, const void *ptr,
			  struct ze_properties *properties, void **device);
};

static const char *const ze_names[] = { "zeDriverGet", "zeContextCreate",
					"zeContextDestroy",
					"zeMemGetAddressRange",
					"zeMemGetAllocProperties" };

/* The descriptor stays the driver's, which closes it with the allocation. */
static int export_in_context(const struct query *query, const struct ze *ze,
			     void *context)
{
	struct ze_export export = { ZE_EXPORT_FD, NULL, ZE_DMABUF, -1 };
	struct ze_properties properties = { .stype = ZE_ALLOCATION_PROPERTIES,
					    .next = &export };
	void *base = NULL;
	size_t size;
	int ret = check(query, ze_names[3],
			ze->range(context, query->buf, &base, &size));

	if (!ret)
		ret = check(query, ze_names[4],
			    ze->properties(context, base, &properties, NULL));
	if (!ret && export.fd < 0)
		ret = braid_error_set(query->error, FI_EINVAL,
				      "%s gives no descriptor", ze_names[4]);
	query->dmabuf->fd = export.fd;
	query->dmabuf->offset = (uintptr_t)query->buf - (uintptr_t)base;
	return ret;
}

static int export_ze(const struct query *query)
{
	uint32_t index = (uint32_t)query->gpu >> ZE_DRIVER_SHIFT;
	uint32_t count = ZE_MOST_DRIVERS;
	void *drivers[ZE_MOST_DRIVERS], *context;
	struct ze ze;
	int ret = find_calls(query, ze_names, &ze, sizeof(ze));

	if (!ret)
		ret = check(query, ze_names[0], ze.drivers(&count, drivers));
	if (!ret && index >= count)
		ret = braid_error_set(query->error, FI_EINVAL,
				      "there is no driver %u", index);
	if (!ret)
		ret = check(query, ze_names[1],
			    ze.create(drivers[index],
				      &(struct ze_export){
					      .stype = ZE_CONTEXT_DESC },
				      &context));
	if (ret)
		return ret;
	ret = export_in_context(query, &ze, context);
	ze.destroy(context);
	return ret;
}

static const struct vendor {
	const char *name, *library;
	int (*export)(const struct query *query);
} vendors[] = {
	[FI_HMEM_CUDA] = { "CUDA", "libcuda.so.1", export_cuda },
	[FI_HMEM_ROCR] = { "ROCr", "libhsa-runtime64.so.1", export_rocr },
	[FI_HMEM_ZE] = { "Level Zero", "libze_loader.so.1", export_ze },
};

static const struct vendor *vendor_of(enum fi_hmem_iface iface)
{
	return (size_t)iface < count_of(vendors) && vendors[iface].name
		       ? &vendors[iface]
		       : NULL;
}

const char *braid_vendor_name(enum fi_hmem_iface iface)
{
	return vendor_of(iface) ? vendor_of(iface)->name : "device";
}

int braid_vendor_export(enum fi_hmem_iface iface, int gpu, void *buf,
			size_t len, struct braid_dmabuf *dmabuf,
			struct braid_error *error)
{
	const struct vendor *vendor = vendor_of(iface);
	struct query query = { NULL, gpu, buf, len, dmabuf, error };
	int ret;

	*dmabuf = (struct braid_dmabuf){ .fd = -1 };
	if (!vendor)
		return braid_error_set(
			error, FI_ENOSYS,
			"braid knows no library for iface %d; pass FI_MR_DMABUF",
			iface);
	query.library = dlopen(vendor->library, RTLD_LAZY | RTLD_NODELETE);
	if (!query.library)
		return braid_error_set(error, FI_ENOSYS,
				       "its library is missing: %s", dlerror());
	ret = vendor->export(&query);
	dlclose(query.library);
	if (ret)
		dmabuf->fd = -1;
	return ret;
}
