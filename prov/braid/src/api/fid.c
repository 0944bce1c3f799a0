/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The answers to calls that an object does not have. */
#include "api/fid.h"

int braid_check_unused(const atomic_uint *users, const char *what)
{
	unsigned int count = *users;

	return count ? braid_refuse(FI_EBUSY, "%u objects still use the %s",
				    count, what)
		     : 0;
}

static int not_here(const char *call)
{
	return braid_refuse(FI_ENOSYS, "%s does not apply to this object",
			    call);
}

int braid_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return not_here("binding");
}

/* Layered providers probe with these two, so a miss is not worth a warning. */
int braid_no_control(struct fid *fid, int command, void *arg)
{
	return -FI_ENOSYS;
}

int braid_no_ops_open(struct fid *fid, const char *name, uint64_t flags,
		      void **ops, void *context)
{
	return -FI_ENOSYS;
}

int braid_no_setname(fid_t fid, void *addr, size_t len)
{
	return not_here("fi_setname");
}

int braid_no_getname(fid_t fid, void *addr, size_t *len)
{
	return not_here("fi_getname");
}

int braid_no_getpeer(struct fid_ep *ep, void *addr, size_t *len)
{
	return not_here("fi_getpeer");
}

int braid_no_connect(struct fid_ep *ep, const void *addr, const void *data,
		     size_t len)
{
	return not_here("fi_connect");
}

int braid_no_listen(struct fid_pep *pep)
{
	return not_here("fi_listen");
}

int braid_no_accept(struct fid_ep *ep, const void *data, size_t len)
{
	return not_here("fi_accept");
}

int braid_no_reject(struct fid_pep *pep, fid_t handle, const void *data,
		    size_t len)
{
	return not_here("fi_reject");
}

int braid_no_shutdown(struct fid_ep *ep, uint64_t flags)
{
	return not_here("fi_shutdown");
}

int braid_no_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
		    struct fid_ep **ep, void *context)
{
	return not_here("fi_tx_context");
}

int braid_no_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
		    struct fid_ep **ep, void *context)
{
	return not_here("fi_rx_context");
}

ssize_t braid_no_size_left(struct fid_ep *ep)
{
	return not_here("asking for the size left");
}
