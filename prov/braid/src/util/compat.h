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

/* A program that is built on 1.20 or later calls more than 1.17 declares. */
union braid_ops_av {
	struct fi_ops_av known;
	struct {
		size_t size;
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define BRAID_AS_IN_OPS(op) __typeof__(((struct fi_ops_av *)0)->op) op
		BRAID_AS_IN_OPS(insert);
		BRAID_AS_IN_OPS(insertsvc);
		BRAID_AS_IN_OPS(insertsym);
		BRAID_AS_IN_OPS(remove);
		BRAID_AS_IN_OPS(lookup);
		BRAID_AS_IN_OPS(straddr);
		BRAID_AS_IN_OPS(av_set);
		void (*auth_key_calls[2])(void);
		int (*set_user_id)(struct fid_av *av, fi_addr_t addr,
				   fi_addr_t user_id, uint64_t flags);
	} all;
};

#if FI_MAJOR_VERSION >= 2
static_assert(offsetof(union braid_ops_av, all.set_user_id) ==
		      offsetof(struct fi_ops_av, set_user_id),
	      "as in libfabric");
#endif

#ifndef container_of
#define container_of(ptr, type, field)                                         \
	((type *)((char *)(ptr)-offsetof(type, field)))
#endif

#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif

#endif
