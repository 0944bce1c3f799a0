/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* cmocka, with the headers that it needs before it, and the simulation. */
#ifndef BRAID_TEST_UNIT_H
#define BRAID_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "sim/sim.h"
#include "util/resolve.h"

#define assert_contains(text, part)                                            \
	do {                                                                   \
		if (!strstr(text, part))                                       \
			fail_msg("\"%s\" is not in \"%s\"", part, text);       \
	} while (0)

static inline union braid_addr unit_addr(const char *ip, const char *port)
{
	union braid_addr addr;

	assert_int_equal(braid_addr_resolve(ip, port, AF_UNSPEC, FI_NUMERICHOST,
					    &addr, 1),
			 1);
	return addr;
}

#endif
