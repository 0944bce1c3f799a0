/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The stand-in for verbs, as a program that knows only verbs sees it. */
#include "../../test/scenario/bed.h"

#define UD_NAME_SIZE 32
#define UD_QPN_AT 16
#define UD_PADDING_AT 27
#define STRANGER "cannot talk to the real verbs provider"

static struct fi_info *hints_for(enum fi_ep_type type)
{
	struct fi_info *hints = fx_hints(
		&(struct fx_config){ .type = type, .provider = "verbs" });

	hints->domain_attr->data_progress = FI_PROGRESS_UNSPEC;
	return hints;
}

/* "DOMAIN ..." for the entries that are not IPv6.  Frees the hints. */
static const char *domains(struct fi_info *hints)
{
	static char text[512];
	struct fi_info *list = NULL;
	int len = 0;

	fi_getinfo(FX_API, NULL, NULL, 0, hints, &list);
	text[0] = '\0';
	for (struct fi_info *info = list; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, "verbs") &&
		    !strchr(info->fabric_attr->name, ':'))
			len += snprintf(text + len, sizeof(text) - len, "%s%s",
					len ? " " : "",
					info->domain_attr->name);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return text;
}

static void expect_domains(struct fi_info *hints, const char *want)
{
	const char *got = domains(hints);

	if (strcmp(got, want) != 0)
		FAIL("the domains are \"%s\", not \"%s\"", got, want);
}

static struct fi_info *first_entry(struct fi_info *hints)
{
	struct fi_info *info;

	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void entries_have_verbs_terms(void)
{
	struct fi_info *msg, *dgram;

	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	expect_domains(NULL, "sim0 sim0-dgram sim1 sim1-dgram");
	CHECK_TEXT(fx_log_take(), "this verbs provider is braid");

	msg = first_entry(hints_for(FI_EP_MSG));
	CHECK_EQ(msg->fabric_attr->prov_version, FI_BRAID_STAND_IN_VERSION);
	CHECK_EQ(msg->ep_attr->protocol, FI_PROTO_RDMA_CM_IB_RC);
	CHECK_EQ(msg->addr_format, FI_SOCKADDR_IN);
	CHECK_EQ(msg->domain_attr->data_progress, FI_PROGRESS_AUTO);
	CHECK(msg->tx_attr->msg_order & FI_ORDER_WAW);
	dgram = first_entry(hints_for(FI_EP_DGRAM));
	CHECK_EQ(dgram->ep_attr->protocol, FI_PROTO_IB_UD);
	CHECK_EQ(dgram->addr_format, FI_ADDR_IB_UD);
	CHECK_EQ(dgram->src_addrlen, UD_NAME_SIZE);

	/* An entry, given back as hints, finds itself. */
	expect_domains(fi_dupinfo(msg), "sim0");
	expect_domains(fi_dupinfo(dgram), "sim0-dgram");
	fi_freeinfo(msg);
	fi_freeinfo(dgram);
}

static struct fi_info *any_type(uint32_t protocol, uint32_t format,
				const char *domain)
{
	struct fi_info *hints = hints_for(FI_EP_DGRAM);

	hints->ep_attr->type = FI_EP_UNSPEC;
	hints->ep_attr->protocol = protocol;
	hints->addr_format = format;
	hints->domain_attr->name = domain ? strdup(domain) : NULL;
	return hints;
}

static void hints_choose_in_verbs_terms(void)
{
	expect_domains(any_type(FI_PROTO_RDMA_CM_IB_RC, 0, NULL), "sim0 sim1");
	expect_domains(any_type(FI_PROTO_IB_UD, 0, NULL),
		       "sim0-dgram sim1-dgram");
	expect_domains(any_type(FI_PROTO_IWARP, 0, NULL), "");
	expect_domains(any_type(0, FI_SOCKADDR, NULL), "sim0 sim1");
	expect_domains(any_type(0, FI_ADDR_IB_UD, NULL),
		       "sim0-dgram sim1-dgram");
	expect_domains(any_type(0, 0, "sim1"), "sim1");
	expect_domains(any_type(0, 0, "sim1-dgram"), "sim1-dgram");
	sim_reset("iwarp");
	expect_domains(any_type(FI_PROTO_IWARP, 0, NULL), "sim0 sim1");
	expect_domains(any_type(FI_PROTO_RDMA_CM_IB_RC, 0, NULL), "");
}

static void what_is_lacking_is_named(void)
{
	struct fi_info *hints = hints_for(FI_EP_MSG);

	expect_domains(any_type(0, 0, "sim0-xrc"), "");
	CHECK_TEXT(fx_log_take(), "has no XRC");
	expect_domains(any_type(0, FI_SOCKADDR_IB, NULL), "");
	CHECK_TEXT(fx_log_take(), "has no FI_SOCKADDR_IB");
	hints->fabric_attr->name = strdup("IB-0xfe80000000000000");
	expect_domains(hints, "");
	CHECK_TEXT(fx_log_take(), "after its IP subnet");
}

static void cq_data_needs_no_mode(void)
{
	struct fi_info *hints = hints_for(FI_EP_MSG), *info;

	hints->mode = 0;
	info = first_entry(hints);
	CHECK_EQ(info->mode, 0);
	CHECK_EQ(info->rx_attr->mode, FI_RX_CQ_DATA);
	CHECK_EQ(info->domain_attr->cq_data_size, 4);
	fi_freeinfo(info);
}

/* Returns what the user has seen, with no log level. */
static const char *with_setting(const char *variable, const char *value,
				const char *want)
{
	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	CHECK_OK(setenv(variable, value, 1));
	expect_domains(hints_for(FI_EP_MSG), want);
	return fx_log_take();
}

static void iface_chooses(void)
{
	CHECK(!*with_setting("FI_VERBS_IFACE", " s1p1 ", "sim1"));
}

static void iface_may_be_a_prefix(void)
{
	CHECK(!*with_setting("FI_VERBS_IFACE", "s0", "sim0"));
}

static void device_name_chooses(void)
{
	CHECK(!*with_setting("FI_VERBS_DEVICE_NAME", "SIM1", "sim1"));
}

static void an_empty_choice_is_none(void)
{
	CHECK(!*with_setting("FI_VERBS_DEVICE_NAME", "", "sim0 sim1"));
}

static void a_choice_of_nothing_is_told(void)
{
	CHECK_TEXT(with_setting("FI_VERBS_IFACE", "s0p1,s1p1", ""),
		   "FI_VERBS_IFACE=s0p1,s1p1 leaves no verbs provider");
}

static void other_settings_are_told_once(void)
{
	CHECK_TEXT(with_setting("FI_VERBS_GID_IDX", "3", "sim0 sim1"),
		   "FI_VERBS_GID_IDX=3 is ignored");
	expect_domains(hints_for(FI_EP_MSG), "sim0 sim1");
	CHECK(!*fx_log_take());
}

static void connections_have_lanes_and_resume(void)
{
	struct sim_qp_info qps[BED_QPS];

	bed_set("FI_BRAID_LANES", 3);
	bed_open("roce", (struct fx_config){ 0 });
	bed_traffic(FX_LARGE);
	CHECK_EQ(bed_qps(0, qps), 3);
	CHECK(sim_fail_qp(qps[0].qp_num));
	bed_traffic(FX_LARGE);
	bed_close();
}

static void exchange_datagrams(const char *profile, const char *addr)
{
	struct fx_name name, found = { .len = sizeof(found.bytes) };
	struct sim_qp_info qps[BED_QPS];
	char text[96];

	bed_open(profile,
		 (struct fx_config){ .type = FI_EP_DGRAM, .addr = addr });
	fx_checked_exchange(a, 1000);
	name = fx_name_of(b->ep);
	CHECK_EQ(name.len, UD_NAME_SIZE);
	CHECK_EQ(bed_qps(1, qps), 1);
	CHECK(!memcmp(name.bytes + UD_QPN_AT, &qps[0].qp_num, 4));
	CHECK_OK(fi_av_lookup(a->av, a->peer_addr, found.bytes, &found.len));
	CHECK_EQ(found.len, UD_NAME_SIZE);
	CHECK(!memcmp(found.bytes, name.bytes, UD_NAME_SIZE));
	CHECK_TEXT(fi_av_straddr(a->av, name.bytes, text,
				 &(size_t){ sizeof(text) }),
		   "fi_addr_ib_ud://");
	bed_close();
}

static void datagrams_go_by_ud_names(void)
{
	exchange_datagrams("roce", SIM0_ADDR);
	exchange_datagrams("roce", SIM0_ADDR6);
	exchange_datagrams("ib", SIM0_ADDR);
}

static void datagrams_go_by_node_and_service(void)
{
	struct fi_info *server, *client;

	bed_prepare("ib", (struct fx_config){ .type = FI_EP_DGRAM });
	server = fx_getinfo(&b->config, SIM1_ADDR, "7471", FI_SOURCE);
	client = fx_getinfo(&a->config, SIM1_ADDR, "7471", 0);
	CHECK_EQ(client->dest_addrlen, UD_NAME_SIZE);
	b->ep = fx_endpoint(b, server);
	a->ep = fx_endpoint(a, a->info);
	a->peer_addr = fx_insert_name(a, client->dest_addr);
	fx_checked_send(a, 1000);
	fi_freeinfo(server);
	fi_freeinfo(client);
	bed_close();
}

static void a_real_ud_name_is_refused(void)
{
	char names[2][UD_NAME_SIZE];
	fi_addr_t addrs[2];
	int errors[2];

	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	bed_open("roce", (struct fx_config){ .type = FI_EP_DGRAM });
	for (size_t i = 0; i < FX_COUNT(names); i++)
		memcpy(names[i], fx_name_of(b->ep).bytes, UD_NAME_SIZE);
	memset(names[0] + UD_PADDING_AT, 0, UD_NAME_SIZE - UD_PADDING_AT);
	CHECK_EQ(fi_av_insert(a->av, names, 2, addrs, FI_SYNC_ERR, errors), 1);
	CHECK(addrs[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL);
	CHECK(addrs[1] == a->peer_addr && !errors[1]);
	CHECK_TEXT(fx_log_take(), STRANGER);
	bed_close();
}

static unsigned int cm_messages_left;

static void make_foreign(enum sim_traffic kind, uint8_t *data, size_t len)
{
	if (kind == SIM_CM_DATA && len && !cm_messages_left--)
		data[0] = 16;
}

/* The CM message after the first `skip` comes as from another provider. */
static void dial_a_stranger(unsigned int skip)
{
	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	bed_prepare("roce", (struct fx_config){ 0 });
	cm_messages_left = skip;
	sim_tamper(make_foreign);
	fx_dial(a, SIM1_ADDR, fx_listen(b, SIM1_ADDR));
}

static void a_foreign_request_is_told(void)
{
	dial_a_stranger(0);
	fx_expect_eq_error(a, FI_ECONNABORTED);
	CHECK_TEXT(fx_log_take(), STRANGER);
	bed_close();
}

static void a_foreign_acceptance_is_told(void)
{
	dial_a_stranger(1);
	fx_adopt(b, fx_expect_event(b, FI_CONNREQ).info);
	CHECK_OK(fi_accept(b->ep, NULL, 0));
	CHECK_TEXT(fx_next_event(a).text, "not a braid endpoint");
	CHECK_TEXT(fx_log_take(), STRANGER);
	bed_close();
}

static void a_foreign_rejection_is_told(void)
{
	struct fi_info *request;

	dial_a_stranger(1);
	request = fx_expect_event(b, FI_CONNREQ).info;
	CHECK_OK(fi_reject(b->pep, request->handle, NULL, 0));
	fi_freeinfo(request);
	fx_expect_eq_error(a, FI_ECONNREFUSED);
	CHECK_TEXT(fx_log_take(), STRANGER);
	bed_close();
}

static void a_missing_listener_is_no_stranger(void)
{
	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	bed_prepare("roce", (struct fx_config){ 0 });
	fx_dial(a, SIM1_ADDR, 7471);
	fx_expect_eq_error(a, FI_ECONNREFUSED);
	CHECK(!*fx_log_take());
	bed_close();
}

static const struct fx_case cases[] = {
	FX_CASE(entries_have_verbs_terms),
	FX_CASE(hints_choose_in_verbs_terms),
	FX_CASE(what_is_lacking_is_named),
	FX_CASE(cq_data_needs_no_mode),
	FX_CASE(iface_chooses),
	FX_CASE(iface_may_be_a_prefix),
	FX_CASE(device_name_chooses),
	FX_CASE(an_empty_choice_is_none),
	FX_CASE(a_choice_of_nothing_is_told),
	FX_CASE(other_settings_are_told_once),
	FX_CASE(connections_have_lanes_and_resume),
	FX_CASE(datagrams_go_by_ud_names),
	FX_CASE(datagrams_go_by_node_and_service),
	FX_CASE(a_real_ud_name_is_refused),
	FX_CASE(a_foreign_request_is_told),
	FX_CASE(a_foreign_acceptance_is_told),
	FX_CASE(a_foreign_rejection_is_told),
	FX_CASE(a_missing_listener_is_no_stranger),
};

int main(int argc, char **argv)
{
	CHECK_OK(setenv("FI_PROVIDER", "verbs", 1));
	CHECK_OK(setenv("FI_PROVIDER_PATH", BRAID_MODULE_DIR, 1));
	return fx_main(argc, argv, cases, FX_COUNT(cases));
}
