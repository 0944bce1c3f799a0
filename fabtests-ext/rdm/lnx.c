/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Two endpoints of libfabric's lnx provider, each of which links the devices of
 * $BRAID_ADDR and $BRAID_ADDR2, exchange checked tagged messages.
 */
#include "../common/rdm.h"

#define DEVICES 2
#define NAME_SIZE 1024
#define WINDOW 8
#define TOTALS "endpoint totals: bytes="

static const size_t lens[] = { 8, 4000, FX_PREFIXED, FX_MEDIUM, FX_LARGE };

static struct end {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_ep *ep;
	fi_addr_t peer;
	char bufs[WINDOW][FX_LARGE];
	struct fi_context2 contexts[WINDOW];
	struct fi_cq_err_entry results[WINDOW];
	size_t completed;
} ends[2];

static struct fi_info *info;
static size_t carried;

static void link_devices(void)
{
	char links[256] = "braid:";

	for (int i = 0; i < DEVICES; i++) {
		struct fx_config config = fx_rdm((struct fx_config){
			.provider = "braid", .no_desc = true });
		struct fi_info *own = fx_getinfo(
			&config, fx_env(i ? "BRAID_ADDR2" : "BRAID_ADDR"), NULL,
			FI_SOURCE);
		size_t len = strlen(links);

		snprintf(links + len, sizeof(links) - len, "%s%s", i ? "," : "",
			 own->domain_attr->name);
		fi_freeinfo(own);
	}
	CHECK_OK(setenv("FI_LNX_PROV_LINKS", links, 1));
}

static void find_lnx(const char *selection)
{
	struct fi_info *hints;

	fx_need_braid();
	if (FI_VERSION_LT(fi_version(), FI_VERSION(2, 3)))
		fx_skip("FI_PEER needs libfabric 2.3");
	CHECK_OK(setenv("FI_PROVIDER", "lnx,braid", 1));
	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	CHECK_OK(setenv("FI_LOG_PROV", "braid", 1));
	CHECK_OK(setenv("FI_LNX_MULTI_RAIL_SELECTION", selection, 1));
	link_devices();
	hints = fi_allocinfo();
	CHECK(hints);
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SEND | FI_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("lnx");
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
}

static void open_end(struct end *end)
{
	CHECK_OK(fi_fabric(info->fabric_attr, &end->fabric, NULL));
	CHECK_OK(fi_domain(end->fabric, info, &end->domain, NULL));
	CHECK_OK(fi_cq_open(
		end->domain,
		&(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &end->cq,
		NULL));
	CHECK_OK(fi_av_open(end->domain, &(struct fi_av_attr){ .count = 4 },
			    &end->av, NULL));
	CHECK_OK(fi_endpoint(end->domain, info, &end->ep, NULL));
	CHECK_OK(fi_ep_bind(end->ep, &end->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_ep_bind(end->ep, &end->av->fid, 0));
	CHECK_OK(fi_enable(end->ep));
}

static fi_addr_t insert(struct end *end, const struct end *other)
{
	_Alignas(8) char name[NAME_SIZE];
	fi_addr_t addr;

	CHECK_OK(fi_getname(&other->ep->fid, name, &(size_t){ sizeof(name) }));
	CHECK_EQ(fi_av_insert(end->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

/* An end's own address comes first, so that its peer's is not 0. */
static void open_ends(const char *selection)
{
	find_lnx(selection);
	for (int i = 0; i < 2; i++)
		open_end(&ends[i]);
	for (int i = 0; i < 2; i++) {
		insert(&ends[i], &ends[i]);
		ends[i].peer = insert(&ends[i], &ends[!i]);
	}
}

/* Adds up what each of the end's devices has carried. */
static void close_end(struct end *end, size_t bytes[DEVICES])
{
	const char *log;

	fx_log_take();
	CHECK_OK(fi_close(&end->ep->fid));
	log = fx_log_take();
	for (int i = 0; i < DEVICES; i++) {
		CHECK_TEXT(log, TOTALS);
		log = strstr(log, TOTALS) + strlen(TOTALS);
		bytes[i] += strtoull(log, NULL, 10);
	}
	CHECK_OK(fi_close(&end->av->fid));
	CHECK_OK(fi_close(&end->cq->fid));
	CHECK_OK(fi_close(&end->domain->fid));
	CHECK_OK(fi_close(&end->fabric->fid));
}

static void close_ends(size_t bytes[DEVICES])
{
	for (int i = 0; i < 2; i++)
		close_end(&ends[i], bytes);
	fi_freeinfo(info);
	printf("the devices have carried %zu and %zu bytes\n", bytes[0],
	       bytes[1]);
	CHECK(bytes[0] + bytes[1] >= carried);
}

static void progress(void)
{
	for (struct end *end = ends; end < ends + 2; end++) {
		/* A later libfabric's error entry is longer. */
		struct fi_cq_err_entry entry[2] = { 0 };
		ssize_t ret = fi_cq_read(end->cq, entry, 1);

		if (ret == -FI_EAVAIL)
			ret = fi_cq_readerr(end->cq, entry, 0);
		if (ret == -FI_EAGAIN)
			continue;
		CHECK_EQ(ret, 1);
		end->results[(struct fi_context2 *)entry->op_context -
			     end->contexts] = *entry;
		end->completed++;
	}
}

static void await(struct end *end, size_t count)
{
	for (double since = 0; end->completed < count;
	     fx_idle(&since, "completions"))
		progress();
	CHECK_EQ(end->completed, count);
	end->completed = 0;
}

static void post_send(struct end *end, size_t i, size_t len, uint64_t tag)
{
	double since = 0;
	ssize_t ret;

	fx_fill(end->bufs[i], len, tag);
	while ((ret = fi_tsenddata(end->ep, end->bufs[i], len, NULL, ~tag,
				   end->peer, tag, &end->contexts[i])) ==
	       -FI_EAGAIN) {
		progress();
		fx_idle(&since, "room for a send");
	}
	CHECK_OK(ret);
}

static void post_receive(struct end *end, size_t i, size_t len, uint64_t tag,
			 uint64_t flags)
{
	struct fi_msg_tagged msg = {
		.msg_iov = &(struct iovec){ end->bufs[i], len },
		.iov_count = 1,
		.addr = i % 2 ? FI_ADDR_UNSPEC : end->peer,
		.tag = tag,
		.context = &end->contexts[i],
	};

	CHECK_OK(fi_trecvmsg(end->ep, &msg, flags | FI_COMPLETION));
}

static void await_arrival(struct end *end, uint64_t tag, uint64_t flags)
{
	double since = 0;

	do {
		fx_idle(&since, "a message to peek at");
		post_receive(end, 0, 0, tag, FI_PEEK | flags);
		await(end, 1);
	} while (end->results->err == FI_ENOMSG);
	CHECK_OK(end->results->err);
	CHECK_EQ(end->results->data, ~tag);
}

static void check_received(const struct end *end, size_t i, size_t len,
			   uint64_t tag)
{
	CHECK_OK(end->results[i].err);
	CHECK_EQ(end->results[i].len, len);
	CHECK_EQ(end->results[i].tag, tag);
	CHECK_EQ(end->results[i].data, ~tag);
	CHECK_PAYLOAD(end->bufs[i], len, tag);
	carried += len;
}

static void window(struct end *from, struct end *to, size_t len, bool expected)
{
	static uint64_t tag;

	for (size_t i = 0; i < WINDOW && expected; i++)
		post_receive(to, i, FX_LARGE, tag + i, 0);
	for (size_t i = 0; i < WINDOW; i++)
		post_send(from, i, len, tag + i);
	for (size_t i = 0; i < WINDOW && !expected; i++)
		await_arrival(to, tag + i, 0);
	for (size_t i = 0; i < WINDOW && !expected; i++)
		post_receive(to, i, FX_LARGE, tag + i, 0);
	await(to, WINDOW);
	await(from, WINDOW);
	for (size_t i = 0; i < WINDOW; i++) {
		CHECK_OK(from->results[i].err);
		check_received(to, i, len, tag++);
	}
}

static void all_windows(void)
{
	for (size_t i = 0; i < 4 * FX_COUNT(lens); i++)
		window(&ends[i % 2], &ends[!(i % 2)], lens[i / 4], i & 2);
}

static void both_devices_carry_bytes(void)
{
	size_t bytes[DEVICES] = { 0 };

	open_ends("PER_MSG");
	all_windows();
	close_ends(bytes);
	for (int i = 0; i < DEVICES; i++)
		CHECK(bytes[i] >= carried / 4);
}

static void one_device_for_each_peer(void)
{
	open_ends("PER_PEER");
	all_windows();
	close_ends((size_t[DEVICES]){ 0 });
}

static void claim_discard_and_truncate(void)
{
	struct end *from = &ends[0], *to = &ends[1];

	open_ends("PER_MSG");
	post_send(from, 0, FX_LARGE, 1);
	await_arrival(to, 1, FI_CLAIM);
	post_receive(to, 0, FX_LARGE, 1, FI_CLAIM);
	await(to, 1);
	await(from, 1);
	check_received(to, 0, FX_LARGE, 1);

	post_send(from, 0, FX_LARGE, 2);
	await_arrival(to, 2, FI_DISCARD);
	await(from, 1);
	CHECK_OK(from->results->err);

	post_receive(to, 0, 8, 3, 0);
	post_send(from, 0, 11, 3);
	await(to, 1);
	await(from, 1);
	CHECK_EQ(to->results->err, FI_ETRUNC);
	CHECK_EQ(to->results->olen, 3);
	close_ends((size_t[DEVICES]){ 0 });
}

/* The sender is inserted only after its messages have come by both devices. */
static void late_address(void)
{
	struct end *from = &ends[0], *to = &ends[1];

	find_lnx("PER_MSG");
	open_end(from);
	open_end(to);
	from->peer = insert(from, to);
	to->peer = FI_ADDR_UNSPEC;
	for (size_t i = 0; i < DEVICES; i++) {
		post_send(from, i, 8, i);
		await_arrival(to, i, 0);
	}
	insert(to, to);
	to->peer = insert(to, from);
	for (size_t i = 0; i < DEVICES; i++) {
		post_receive(to, 0, 8, i, 0);
		await(to, 1);
		check_received(to, 0, 8, i);
	}
	await(from, DEVICES);
	close_ends((size_t[DEVICES]){ 0 });
}

static const struct fx_case cases[] = {
	FX_CASE(both_devices_carry_bytes),
	FX_CASE(one_device_for_each_peer),
	FX_CASE(claim_discard_and_truncate),
	FX_CASE(late_address),
};

FX_MAIN(cases)
