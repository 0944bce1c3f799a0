/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The names of DGRAM endpoints in verbs' format, FI_ADDR_IB_UD. */
#ifndef BRAID_VERBS_UD_NAME_H
#define BRAID_VERBS_UD_NAME_H

#include "api/name.h"

#define BRAID_UD_NAME_SIZE 32

/* -FI_EINVAL, with the reason logged, unless the stand-in made the name. */
int braid_ud_name_import(struct braid_name *name, const void *from);

/* Copies the name out as fi_getname() does. */
int braid_ud_name_export(const struct braid_name *name, void *to, size_t *len);

/* Returns the size needed, as snprintf() plus one. */
size_t braid_ud_name_text(const void *from, char *buf, size_t len);

#endif
