/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Holds the guise, which every layer may consult. */
#include "util/guise.h"

const struct braid_guise *braid_guise;
