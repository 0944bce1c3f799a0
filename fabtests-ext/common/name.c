/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads, inserts and learns endpoint names. */
#include "name.h"

#include "wait.h"

struct fx_name fx_name_of(struct fid_ep *ep)
{
	struct fx_name name = { .len = sizeof(name.bytes) };

	CHECK_OK(fi_getname(&ep->fid, name.bytes, &name.len));
	return name;
}

fi_addr_t fx_insert_name(struct fx_side *side, const void *name)
{
	fi_addr_t addr;

	CHECK_EQ(fi_av_insert(side->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

static ssize_t read_from(struct fx_side *side, fi_addr_t *source)
{
	struct fi_cq_tagged_entry entry;
	double since = 0;
	ssize_t ret;

	while ((ret = fi_cq_readfrom(side->rx_cq, &entry, 1, source)) ==
	       -FI_EAGAIN) {
		fx_progress(side);
		fx_idle(&since, "a receive completion");
	}
	return ret;
}

fi_addr_t fx_expect_from(struct fx_side *side)
{
	fi_addr_t source;

	CHECK_EQ(read_from(side, &source), 1);
	return source;
}

struct fx_name fx_expect_stranger(struct fx_side *side)
{
	struct fx_name name = { 0 };
	struct fi_cq_err_entry error = { .err_data = name.bytes,
					 .err_data_size = sizeof(name.bytes) };
	fi_addr_t source;

	CHECK_EQ(read_from(side, &source), -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(side->rx_cq, &error, 0), 1);
	CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
	name.len = error.err_data_size;
	return name;
}
