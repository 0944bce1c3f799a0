/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An error on its way to an EQ or a CQ: a libfabric code and its cause. */
#ifndef BRAID_UTIL_ERROR_H
#define BRAID_UTIL_ERROR_H

#include "util/log.h"

#include <rdma/fi_ext_braid.h>

#define BRAID_ERROR_DATA 240

/* These become err, prov_errno, err_data_size and err_data. */
struct braid_error {
	int code;
	enum fi_braid_cause cause;
	size_t size;
	char data[BRAID_ERROR_DATA];
};

/* Describes the error in words.  Logs nothing. */
void braid_error_format(struct braid_error *error, int code, const char *fmt,
			...) BRAID_PRINTF(3) __attribute__((cold));

/* The same, as an expression whose value is the negated `code`. */
#define braid_error_set(error, code_, ...)                                     \
	(braid_error_format(error, code_, __VA_ARGS__),                        \
	 braid_negate((error)->code))

/* Logs the error as why a call is refused, and gives its negated code. */
#define braid_error_refuse(error)                                              \
	(braid_warn("%s", (error)->data), braid_negate((error)->code))

/* Describes it by a fixed cause, with `size` bytes for the application. */
void braid_error_cause(struct braid_error *error, int code,
		       enum fi_braid_cause cause, const void *data,
		       size_t size);

/*
 * Libraries that cannot open a descriptor say that a device, an address or a
 * route is missing.  If the process has none to spare, this makes that the
 * error. Returns the negative code.
 */
int braid_error_check_descriptors(struct braid_error *error);

const char *braid_error_text(const struct braid_error *error);

/* fi_eq_strerror() and fi_cq_strerror(). */
const char *braid_strerror(int cause, const void *data, char *buf, size_t len);

/*
 * Fills an error entry's err_data and err_data_size.  A caller that brought no
 * buffer gets `error`'s own, which must then outlive the call.
 */
void braid_error_export(struct braid_error *error, uint32_t api_version,
			void **data, size_t *size);

/* A negative libfabric code for an errno of either sign; never success. */
static inline int braid_negate(int code)
{
	if (code > 0)
		return -code;
	return code < 0 ? code : -FI_EOTHER;
}

static inline int braid_errno(void)
{
	return braid_negate(errno);
}

#endif
