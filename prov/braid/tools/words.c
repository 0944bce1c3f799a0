/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Turns states, addresses and names into words for people and shells. */
#include "words.h"

#include "mem/hmem.h"

#include <arpa/inet.h>
#include <ctype.h>

static bool is_plain(const char *text)
{
	for (; *text; text++)
		if (!isalnum((unsigned char)*text) && !strchr("+-./:=_", *text))
			return false;
	return true;
}

struct doctor_word doctor_quote(const char *text)
{
	static const char apostrophe[] = "'\\''";
	struct doctor_word word = { "'" };
	char *end = word.s + 1;

	if (is_plain(text)) {
		snprintf(word.s, sizeof(word.s), "%s", text);
		return word;
	}
	for (; *text && end < word.s + sizeof(word.s) - sizeof(apostrophe) - 1;
	     text++) {
		if (*text == '\'')
			end = mempcpy(end, apostrophe, sizeof(apostrophe) - 1);
		else
			*end++ = *text;
	}
	*end = '\'';
	return word;
}

struct braid_addr_text doctor_ip(const union braid_addr *addr)
{
	struct in6_addr ip = braid_addr_ip(addr);
	union braid_addr bare;

	braid_addr_from_ip(&bare, &ip);
	return braid_addr_text(&bare);
}

struct braid_addr_text doctor_gid(const struct braid_port_addr *local)
{
	struct braid_addr_text text;

	inet_ntop(AF_INET6, local->gid.raw, text.s, sizeof(text.s));
	return text;
}

const char *doctor_gid_type(const struct braid_port_addr *local)
{
	if (local->gid_type == IBV_GID_TYPE_ROCE_V2)
		return "RoCEv2";
	return local->gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCEv1" : "IB";
}

const char *doctor_state(const struct doctor_port *port)
{
	switch (port->attr.state) {
	case IBV_PORT_ACTIVE:
		return "active";
	case IBV_PORT_INIT:
		return "init";
	case IBV_PORT_ARMED:
		return "armed";
	case IBV_PORT_ACTIVE_DEFER:
		return "deferred";
	default:
		return "down";
	}
}

const char *doctor_link_layer(const struct doctor_port *port)
{
	if (port->device->iwarp)
		return "iWARP";
	return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE"
								: "InfiniBand";
}

const char *doctor_severity(const struct doctor_finding *finding)
{
	return finding->warning ? "warning" : "problem";
}

const char *doctor_gpu_way(const struct braid_device *device)
{
	if (braid_hmem_lacks(device, FI_EP_RDM))
		return "";
	return braid_hmem_takes_dmabuf(device) ? "dmabuf" : "peer memory";
}
