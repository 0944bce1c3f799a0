/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Takes nodes and services apart, and has the C library look them up. */
#include "util/resolve.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include "util/parse.h"

#define DIGITS "0123456789"

/* getaddrinfo() would wrap a number that is too large round to another port. */
static int parse_port(const char *service, uint16_t *port,
		      struct braid_error *error)
{
	struct addrinfo hints = { .ai_family = AF_INET }, *list;
	char text[BRAID_NODE_SIZE], *end;
	bool fits = braid_trim(text, sizeof(text), service);
	long number = strtol(text, &end, 10);

	if (fits && !*end && number >= 0 && number <= UINT16_MAX) {
		*port = (uint16_t)number;
		return 0;
	}
	if (!fits || !*end)
		return braid_error_set(error, FI_EINVAL,
				       "port \"%.80s\" is not from 0 to 65535",
				       service);
	if (getaddrinfo(NULL, text, &hints, &list))
		return braid_error_set(
			error, FI_EADDRNOTAVAIL,
			"\"%.80s\" is neither a port nor a known service",
			service);
	*port = ntohs(((struct sockaddr_in *)list->ai_addr)->sin_port);
	freeaddrinfo(list);
	return 0;
}

/* The text after a scheme, all of it if it has none, or NULL for another's. */
static char *skip_scheme(char *text, int *family)
{
	static const struct {
		const char *prefix;
		int family;
	} schemes[] = {
		{ "fi_sockaddr://", AF_UNSPEC },
		{ "fi_sockaddr_in://", AF_INET },
		{ "fi_sockaddr_in6://", AF_INET6 },
	};

	for (size_t i = 0; i < count_of(schemes); i++) {
		size_t len = strlen(schemes[i].prefix);

		if (!strncasecmp(text, schemes[i].prefix, len)) {
			*family = schemes[i].family;
			return text + len;
		}
	}
	return strstr(text, "://") ? NULL : text;
}

/*
 * Cuts "host:port" or "[host]:port" in place, and returns the host, or NULL.
 * Without brackets, several colons are those of an IPv6 address.
 */
static char *split(char *host, char **port)
{
	host[strcspn(host, "/?")] = '\0';
	*port = strchr(host, ':');
	if (*host == '[') {
		*port = strchr(++host, ']');
		if (!*port)
			return NULL;
		*(*port)++ = '\0';
		if (**port && **port != ':')
			return NULL;
	} else if (*port != strrchr(host, ':')) {
		*port = NULL;
	}
	if (*port && **port)
		*(*port)++ = '\0';
	return host;
}

/* The C library reads 010 as 8, where a person who pads numbers means 10. */
static bool is_octal(const char *host)
{
	if (host[strspn(host, DIGITS ".")])
		return false;
	for (const char *at = host; at; at = strchr(at, '.')) {
		at += *at == '.';
		if (*at == '0' && strtoul(at, NULL, 10) > 7)
			return true;
	}
	return false;
}

/* The port of an FI_ADDR_STR string takes the place of the service. */
int braid_node_parse(struct braid_node *parsed, const char *node,
		     const char *service, struct braid_error *error)
{
	char text[BRAID_NODE_SIZE], *rest, *host, *port;
	uint16_t named = 0;
	bool has_port;

	*parsed = (struct braid_node){ 0 };
	if (!braid_trim(text, sizeof(text), node ? node : "") ||
	    strspn(text, "/?") ||
	    !(rest = skip_scheme(text, &parsed->family)) ||
	    !(host = split(rest, &port)))
		return braid_error_set(
			error, FI_EINVAL,
			"\"%.120s\" is not an IPv4 or IPv6 address string",
			node);
	if (is_octal(host))
		return braid_error_set(
			error, FI_EINVAL,
			"%.80s may be decimal or octal: write it without leading zeros",
			host);
	if (strcmp(host, "*") != 0)
		snprintf(parsed->host, sizeof(parsed->host), "%s", host);
	has_port = !braid_is_blank(port);
	if (has_port && parse_port(port, &parsed->port, error))
		return braid_negate(error->code);
	if (braid_is_blank(service) || (has_port && rest != text))
		return 0;
	if (parse_port(service, &named, error))
		return braid_negate(error->code);
	if (has_port && named && named != parsed->port)
		return braid_error_set(
			error, FI_EINVAL,
			"node \"%.80s\" has a port, and service \"%.40s\" is another",
			node, service);
	if (!has_port)
		parsed->port = named;
	return 0;
}

static size_t addresses_of(const char *netdev, int family,
			   union braid_addr *addrs, size_t max)
{
	struct ifaddrs *list;
	size_t count = 0;

	if (getifaddrs(&list))
		return 0;
	for (struct ifaddrs *ifa = list; ifa && count < max;
	     ifa = ifa->ifa_next) {
		int found = ifa->ifa_addr ? ifa->ifa_addr->sa_family : 0;

		if ((found == AF_INET || found == AF_INET6) &&
		    (!family || family == found) &&
		    !strcmp(ifa->ifa_name, netdev))
			count +=
				!braid_addr_import(&addrs[count], ifa->ifa_addr,
						   BRAID_ADDR_UNSIZED);
	}
	freeifaddrs(list);
	return count;
}

int braid_node_resolve(const struct braid_node *node, int family,
		       uint64_t flags, union braid_addr *addrs, size_t max,
		       struct braid_error *error)
{
	struct addrinfo hints = {
		.ai_family = node->family ? node->family : family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
			    (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
	};
	struct addrinfo *list = NULL;
	size_t count = 0;
	int ret = getaddrinfo(*node->host ? node->host : NULL, "0", &hints,
			      &list);

	for (struct addrinfo *ai = list; !ret && ai && count < max;
	     ai = ai->ai_next)
		count += !braid_addr_import(&addrs[count], ai->ai_addr,
					    ai->ai_addrlen);
	if (!ret)
		freeaddrinfo(list);
	else if (flags & FI_SOURCE)
		count = addresses_of(node->host, hints.ai_family, addrs, max);
	if (!count)
		return braid_error_set(error, FI_EADDRNOTAVAIL,
				       "cannot resolve node %.120s: %s",
				       node->host, gai_strerror(ret));
	for (size_t i = 0; i < count; i++)
		braid_addr_set_port(&addrs[i], node->port);
	return (int)count;
}

/* False if the sum does not fit. */
static bool add_to_ip(uint8_t *bytes, size_t len, size_t step)
{
	while (len--) {
		size_t sum = bytes[len] + (step & 0xff);

		bytes[len] = (uint8_t)sum;
		step = (step >> 8) + (sum >> 8);
	}
	return !step;
}

/* A name's number keeps its width: node009 is followed by node010. */
bool braid_node_advance(struct braid_node *node, size_t step)
{
	const struct braid_node first = *node;
	const char *zone = strchrnul(first.host, '%'), *digits = zone;
	int family = strchr(first.host, ':') ? AF_INET6 : AF_INET;
	char ip[BRAID_NODE_SIZE];
	uint8_t bytes[16];
	size_t number;

	if (!step)
		return true;
	snprintf(ip, sizeof(ip), "%.*s", (int)(zone - first.host), first.host);
	if (inet_pton(family, ip, bytes) == 1)
		return add_to_ip(bytes, family == AF_INET ? 4 : 16, step) &&
		       inet_ntop(family, bytes, ip, sizeof(ip)) &&
		       snprintf(node->host, sizeof(node->host), "%s%s", ip,
				zone) < BRAID_NODE_SIZE;
	while (digits > first.host && strchr(DIGITS, digits[-1]))
		digits--;
	return braid_parse_count(digits, &number) &&
	       !__builtin_add_overflow(number, step, &number) &&
	       snprintf(node->host, sizeof(node->host), "%.*s%0*zu",
			(int)(digits - first.host), first.host,
			(int)strlen(digits), number) < BRAID_NODE_SIZE;
}

int braid_addr_resolve(const char *node, const char *service, int family,
		       uint64_t flags, union braid_addr *addrs, size_t max)
{
	struct braid_error error;
	struct braid_node parsed;
	int ret = braid_node_parse(&parsed, node, service, &error);

	if (!ret)
		ret = braid_node_resolve(&parsed, family, flags, addrs, max,
					 &error);
	return ret < 0 ? braid_error_refuse(&error) : ret;
}
