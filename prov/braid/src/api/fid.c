/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the objects have in common, and how they refuse calls they lack. */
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

bool braid_wait_has_fd(enum fi_wait_obj kind)
{
	return kind == FI_WAIT_FD || kind == FI_WAIT_UNSPEC ||
	       kind == BRAID_WAIT_SET;
}

int braid_wait_check(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC ||
	    kind == FI_WAIT_FD || kind == FI_WAIT_YIELD ||
	    kind == BRAID_WAIT_SET)
		return 0;
	return braid_refuse(FI_ENOSYS,
			    "wait object %d is not offered: use FI_WAIT_FD",
			    kind);
}

int braid_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return braid_refuse(FI_EINVAL, "the argument is NULL");
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg =
			braid_wait_has_fd(kind) ? FI_WAIT_FD : kind;
	else if (braid_wait_has_fd(kind))
		*(int *)arg = fd;
	else
		return braid_refuse(
			FI_ENODATA,
			"the object was opened with no descriptor to wait on");
	return 0;
}
