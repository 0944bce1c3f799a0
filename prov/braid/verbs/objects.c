/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The objects are braid's own.  Only where a call carries a DGRAM domain's or
 * endpoint's name does the object get a table in which that call translates it.
 */
#include "stand_in.h"

#include <pthread.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "ud_name.h"

/* The first object of each kind fills in its two tables, under the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fi_ops_fabric *inner_fabric, outer_fabric;
static struct fi_ops_domain *inner_domain, outer_domain;
static struct fi_ops_av *inner_av, outer_av;
static struct fi_ops_cm *inner_cm, outer_cm;

static int export_name(const void *bytes, size_t size, void *to, size_t *len)
{
	struct braid_name name;

	if (braid_name_import(&name, bytes, size) < 0)
		return -FI_EINVAL;
	return braid_ud_name_export(&name, to, len);
}

static int getname(struct fid *fid, void *to, size_t *len)
{
	uint8_t bytes[BRAID_NAME_SIZE];
	size_t size = sizeof(bytes);
	int ret = inner_cm->getname(fid, bytes, &size);

	return ret ? ret : export_name(bytes, size, to, len);
}

static int setname(struct fid *fid, void *from, size_t len)
{
	struct braid_name name;

	if (len != BRAID_UD_NAME_SIZE)
		return braid_refuse(
			FI_EINVAL,
			"an FI_ADDR_IB_UD name has %d bytes, not %zu",
			BRAID_UD_NAME_SIZE, len);
	if (braid_ud_name_import(&name, from))
		return -FI_EINVAL;
	return inner_cm->setname(fid, &name.addr, sizeof(name.addr));
}

static int insert_one(struct fid_av *av, const void *from, fi_addr_t *addr,
		      uint64_t flags, int *error)
{
	uint8_t bytes[BRAID_NAME_SIZE];
	struct braid_name name;

	if (!braid_ud_name_import(&name, from)) {
		braid_name_encode(&name, bytes);
		return inner_av->insert(av, bytes, 1, addr, flags, error);
	}
	if (addr)
		*addr = FI_ADDR_NOTAVAIL;
	if (error)
		*error = FI_EINVAL;
	return 0;
}

static int av_insert(struct fid_av *av, const void *names, size_t count,
		     fi_addr_t *addrs, uint64_t flags, void *context)
{
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	const uint8_t *next = names;
	int added = 0;

	if (!count || !names || count > INT32_MAX)
		return inner_av->insert(av, names, count, addrs, flags,
					context);
	for (size_t i = 0; i < count; i++, next += BRAID_UD_NAME_SIZE) {
		int ret = insert_one(av, next, addrs ? addrs + i : NULL, flags,
				     errors ? errors + i : NULL);

		if (ret < 0)
			return ret;
		added += ret;
	}
	return added;
}

static int av_lookup(struct fid_av *av, fi_addr_t addr, void *to, size_t *len)
{
	uint8_t bytes[BRAID_NAME_SIZE];
	size_t size = sizeof(bytes);
	int ret = inner_av->lookup(av, addr, bytes, &size);

	if (!ret)
		ret = export_name(bytes, size, to, len);
	return ret == -FI_ETOOSMALL ? 0 : ret;
}

static const char *av_straddr(struct fid_av *av, const void *from, char *buf,
			      size_t *len)
{
	if (!from || !len)
		return NULL;
	*len = braid_ud_name_text(from, buf, buf ? *len : 0);
	return buf;
}

static int av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		   struct fid_av **av, void *context)
{
	int ret = inner_domain->av_open(domain, attr, av, context);

	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	if (!inner_av) {
		inner_av = (*av)->ops;
		outer_av = *inner_av;
		outer_av.size = sizeof(outer_av);
		outer_av.insert = av_insert;
		outer_av.lookup = av_lookup;
		outer_av.straddr = av_straddr;
	}
	pthread_mutex_unlock(&lock);
	(*av)->ops = &outer_av;
	return 0;
}

static bool is_dgram(const struct fi_info *info)
{
	return info && info->ep_attr && info->ep_attr->type == FI_EP_DGRAM;
}

static int endpoint_open(struct fid_domain *domain, struct fi_info *info,
			 struct fid_ep **ep, void *context)
{
	struct fi_info *own = NULL;
	int ret;

	if (!is_dgram(info))
		return braid_refuse(FI_EINVAL,
				    "a -dgram domain has only DGRAM endpoints");
	ret = braid_verbs_info_import(info, &own);
	if (!ret)
		ret = inner_domain->endpoint(domain, own, ep, context);
	fi_freeinfo(own);
	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	if (!inner_cm) {
		inner_cm = (*ep)->cm;
		outer_cm = *inner_cm;
		outer_cm.getname = getname;
		outer_cm.setname = setname;
	}
	pthread_mutex_unlock(&lock);
	(*ep)->cm = &outer_cm;
	return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info,
		       struct fid_domain **domain, void *context)
{
	struct fi_info *own = NULL;
	int ret;

	if (!is_dgram(info))
		return inner_fabric->domain(fabric, info, domain, context);
	ret = braid_verbs_info_import(info, &own);
	if (!ret)
		ret = inner_fabric->domain(fabric, own, domain, context);
	fi_freeinfo(own);
	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	if (!inner_domain) {
		inner_domain = (*domain)->ops;
		outer_domain = *inner_domain;
		outer_domain.av_open = av_open;
		outer_domain.endpoint = endpoint_open;
	}
	pthread_mutex_unlock(&lock);
	(*domain)->ops = &outer_domain;
	return 0;
}

int braid_verbs_fabric_open(struct fi_fabric_attr *attr,
			    struct fid_fabric **fabric, void *context)
{
	int ret = braid_provider.fabric(attr, fabric, context);

	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	if (!inner_fabric) {
		inner_fabric = (*fabric)->ops;
		outer_fabric = *inner_fabric;
		outer_fabric.domain = domain_open;
	}
	pthread_mutex_unlock(&lock);
	(*fabric)->ops = &outer_fabric;
	return 0;
}
