/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The domain and the siblings on which the tests of workers run. */
#ifndef FX_SIDES_H
#define FX_SIDES_H

#include <stdatomic.h>

#include "../common/sibling.h"

#define SIDES 4
#define PATIENCE_MS 60000

extern struct fx_side elder, sides[SIDES];
static struct fx_side *const a = &sides[0], *const b = &sides[1];

/* Threads that are at work.  open_sides() counts one for each side. */
extern atomic_size_t running;

/* Opens the elder alone.  `workers` is the value of FI_BRAID_WORKERS. */
void open_domain(const char *workers, struct fx_config config);

/* Sides 0 and 1 are each other's peers, and so are 2 and 3. */
void open_sides(const char *workers, struct fx_config config);
void close_sides(void);

struct fid_cntr *open_counter(enum fi_wait_obj wait);

#endif /* FX_SIDES_H */
