/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfabric's call forms, each as a loop that posts one window. */
#ifndef FX_FORMS_H
#define FX_FORMS_H

#include "client.h"

#define FORM_CQ_DATA 0x5eed

/* Operation n has the tag n, and context n of its side. */
struct form_args {
	struct fid_ep *ep;
	char *buf;
	size_t size;
	void *desc;
	fi_addr_t peer;
	struct fi_context2 *contexts;
	uint64_t ignore;
	uint64_t peer_buf, peer_key;
	uint64_t *fetched;
	void *fetched_desc;
};

/* The arguments are a copy, so that they can stay in registers. */
typedef void form_loop(struct form_args args);

struct form {
	const char *name;
	enum count_effect effect;
	form_loop *transmit;
	form_loop *inject; /* replaces transmit up to the inject size */
	form_loop *receive; /* NULL for a message to a multi-receive buffer */
	bool cq_data;
};

/* Ends the program if there is no such form. */
const struct form *form_find(const char *name);

#endif /* FX_FORMS_H */
