/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Gives a connectionless endpoint its one address, under the device rule. */
#include "api/ep.h"
#include "device/check.h"

int braid_info_addresses(const struct fi_info *info, union braid_addr *source,
			 union braid_addr *dest)
{
	int ret = 0;

	*source = *dest = (union braid_addr){ 0 };
	if (info->src_addr)
		ret = braid_addr_read(source, info->src_addr,
				      info->src_addrlen);
	else if (info->addr_format == FI_SOCKADDR_IN ||
		 info->addr_format == FI_SOCKADDR_IN6)
		source->sa.sa_family = info->addr_format == FI_SOCKADDR_IN
					       ? AF_INET
					       : AF_INET6;
	if (!ret && info->dest_addr)
		ret = braid_addr_read(dest, info->dest_addr,
				      info->dest_addrlen);
	return ret;
}

int braid_ep_bind_address(struct braid_ep *ep, struct braid_cm_id *cm,
			  enum rdma_port_space space,
			  braid_cm_id_handler *handler,
			  const union braid_addr *source,
			  const union braid_addr *dest, union braid_addr *bound,
			  struct braid_error *error)
{
	const struct braid_device *device = ep->device;
	bool routed =
		braid_addr_is_any(source) && dest && !braid_addr_is_any(dest);
	struct braid_port_addr local;
	union braid_addr addr;
	int ret = routed ? braid_check_path(device, source, dest, &local, error)
			 : braid_check_source(device, source, &local, error);

	if (ret)
		return ret;
	addr = local.addr;
	braid_addr_set_port(&addr, braid_addr_port(source));
	braid_control_lock();
	braid_cm_id_close(cm);
	ret = braid_cm_id_bind(cm, space, &addr, handler, error);
	if (!ret)
		ret = braid_cm_id_check(cm->id, device, error);
	if (ret)
		braid_cm_id_close(cm);
	braid_control_unlock();
	if (!ret) {
		ep->local = local;
		*bound = addr;
	}
	return ret;
}

static int setname(struct fid *fid, void *from, size_t len)
{
	struct braid_ep *ep = container_of(fid, struct braid_ep, fid.fid);
	union braid_addr addr;
	int ret = braid_addr_read(&addr, from, len);

	if (ret)
		return ret;
	braid_ep_lock(ep);
	ret = ep->enabled || ep->pair
		      ? braid_refuse(
				FI_EOPBADSTATE,
				"a context, or an enabled endpoint, keeps its address")
		      : ep->ops->locate(ep, &addr, NULL);
	braid_worker_unlock(ep->worker);
	return ret;
}

static int getname(struct fid *fid, void *to, size_t *len)
{
	struct braid_ep *ep = container_of(fid, struct braid_ep, fid.fid);
	struct braid_name name = ep->ops->name(ep);

	return braid_name_export(&name, braid_domain_format(ep->domain), to,
				 len);
}

struct fi_ops_cm braid_connectionless_cm = {
	.size = sizeof(struct fi_ops_cm),
	.setname = setname,
	.getname = getname,
	.getpeer = braid_no_getpeer,
	.connect = braid_no_connect,
	.listen = braid_no_listen,
	.accept = braid_no_accept,
	.reject = braid_no_reject,
	.shutdown = braid_no_shutdown,
};
