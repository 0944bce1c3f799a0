/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the headers of libfabric 2 deprecate or drop, and 1.x programs use. */
#ifndef BRAID_UTIL_COMPAT_H
#define BRAID_UTIL_COMPAT_H

#include <assert.h>
#include <rdma/fi_eq.h>
#include <stddef.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#define BRAID_MR_BASIC 1
#define BRAID_MR_SCALABLE 2
#define BRAID_LOCAL_MR (1ULL << 55)
#define BRAID_REG_MR (1ULL << 59)
#define BRAID_ORDER_STRICT 0x1ffULL
#define BRAID_PROV_SPECIFIC (1U << 31)
#define BRAID_WAIT_SET ((enum fi_wait_obj)2)

#if FI_MAJOR_VERSION < 2
/* NOLINTBEGIN(misc-redundant-expression) */
static_assert(BRAID_MR_BASIC == FI_MR_BASIC, "as in libfabric");
static_assert(BRAID_MR_SCALABLE == FI_MR_SCALABLE, "as in libfabric");
static_assert(BRAID_LOCAL_MR == FI_LOCAL_MR, "as in libfabric");
static_assert(BRAID_REG_MR == FI_REG_MR, "as in libfabric");
static_assert(BRAID_ORDER_STRICT == FI_ORDER_STRICT, "as in libfabric");
#ifdef FI_PROV_SPECIFIC
static_assert(BRAID_PROV_SPECIFIC == FI_PROV_SPECIFIC, "as in libfabric");
#endif
static_assert(BRAID_WAIT_SET == FI_WAIT_SET, "as in libfabric");
/* NOLINTEND(misc-redundant-expression) */
#endif

#ifndef container_of
#define container_of(ptr, type, field)                                         \
	((type *)((char *)(ptr)-offsetof(type, field)))
#endif

#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif

#endif
