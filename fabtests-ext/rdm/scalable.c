/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Scalable endpoints, among themselves and with ordinary ones. */
#include "../common/sibling.h"

#define CONTEXTS 3
#define BITS 8
#define ROUNDS 20

/* tx[i] and rx[i] are two views of one sibling, which differ in `ep`. */
struct host {
	struct fx_side elder, tx[CONTEXTS], rx[CONTEXTS];
	struct fid_ep *sep;
	fi_addr_t peer;
};

static struct host hosts[2];
static struct host *const a = &hosts[0], *const b = &hosts[1];

static void open_domain(struct fx_side *side, uint64_t caps)
{
	struct fx_config config = fx_rdm((struct fx_config){
		.caps = FI_NAMED_RX_CTX | FI_RMA | FI_ATOMIC | caps,
		.threading = FI_THREAD_COMPLETION,
		.no_desc = true });

	fx_need_braid();
	CHECK_OK(setenv("FI_BRAID_WORKERS", "16", 1));
	fx_open(side, &config);
	CHECK_OK(fi_close(&side->av->fid));
	CHECK_OK(fi_av_open(side->domain,
			    &(struct fi_av_attr){ .rx_ctx_bits = BITS },
			    &side->av, NULL));
}

static void open_scalable(struct host *host)
{
	struct fi_info *info = host->elder.info;

	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = CONTEXTS;
	CHECK_OK(fi_scalable_ep(host->elder.domain, info, &host->sep, NULL));
	CHECK_OK(fi_scalable_ep_bind(host->sep, &host->elder.av->fid, 0));
}

static void open_tx(struct host *host, int i)
{
	struct fx_side *tx = &host->tx[i];

	CHECK_OK(fi_tx_context(host->sep, i, NULL, &tx->ep, NULL));
	CHECK_OK(fi_ep_bind(tx->ep, &tx->tx_cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_enable(tx->ep));
}

static void open_rx(struct host *host, int i)
{
	struct fx_side *rx = &host->rx[i];

	CHECK_OK(fi_rx_context(host->sep, i, NULL, &rx->ep, NULL));
	CHECK_OK(fi_ep_bind(rx->ep, &rx->rx_cq->fid, FI_RECV));
	CHECK_OK(fi_enable(rx->ep));
}

static void open_host(struct host *host, uint64_t caps)
{
	open_domain(&host->elder, caps);
	open_scalable(host);
	CHECK_OK(fi_enable(host->sep));
	for (int i = 0; i < CONTEXTS; i++) {
		fx_sibling_open(&host->tx[i], &host->elder);
		host->rx[i] = host->tx[i];
		(i % 2 ? open_rx : open_tx)(host, i);
		(i % 2 ? open_tx : open_rx)(host, i);
	}
}

static void close_host(struct host *host)
{
	for (int i = 0; i < CONTEXTS; i++) {
		fx_close_ep(&host->rx[i]);
		fx_sibling_close(&host->tx[i]);
	}
	CHECK_OK(fi_close(&host->sep->fid));
	fx_close(&host->elder);
}

/* Waiting on any context drives the other host's domain. */
static void open_hosts(uint64_t caps)
{
	open_host(a, caps);
	open_host(b, caps);
	for (int n = 0; n < 2; n++) {
		hosts[n].peer = fx_insert(&hosts[n].elder, hosts[!n].sep);
		for (int i = 0; i < CONTEXTS; i++)
			hosts[n].tx[i].peer = hosts[n].rx[i].peer =
				&hosts[!n].elder;
	}
}

static void close_hosts(void)
{
	close_host(a);
	close_host(b);
}

static void checked_send(struct fx_side *tx, fi_addr_t to, struct fx_side *rx,
			 size_t len)
{
	static _Thread_local uint64_t seed;

	tx->peer_addr = to;
	fx_trecv(rx, FX_LARGE, FX_LARGE, ++seed);
	fx_tsend(tx, 0, len, seed, seed);
	fx_find_rx(rx, FX_LARGE, len, seed);
	fx_find_tx(tx, 0);
}

static void send_named(int from, int to, size_t len)
{
	checked_send(&a->tx[from], fi_rx_addr(a->peer, to, BITS), &b->rx[to],
		     len);
}

static void offers(void)
{
	struct fx_config config = fx_rdm((struct fx_config){ 0 });
	struct fi_info *hints = fx_hints(&config), *info;

	fx_need_braid();
	hints->caps |= FI_NAMED_RX_CTX;
	hints->ep_attr->tx_ctx_cnt = 64;
	hints->ep_attr->rx_ctx_cnt = 2;
	CHECK_OK(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info));
	CHECK_EQ(info->ep_attr->tx_ctx_cnt, 64);
	CHECK_EQ(info->ep_attr->rx_ctx_cnt, 2);
	CHECK_EQ(info->domain_attr->max_ep_rx_ctx, 64);
	CHECK(info->tx_attr->caps & FI_NAMED_RX_CTX);
	fi_freeinfo(info);
	hints->ep_attr->tx_ctx_cnt = 65;
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);

	hints = fx_hints(&(struct fx_config){ 0 });
	hints->ep_attr->tx_ctx_cnt = 2;
	CHECK_EQ(fi_getinfo(FX_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static void each_context_reaches_each(void)
{
	fi_addr_t self;

	open_hosts(0);
	fx_expect_workers(2 * CONTEXTS);
	self = fx_insert(&a->elder, a->sep);
	for (int from = 0; from < CONTEXTS; from++) {
		for (int to = 0; to < CONTEXTS; to++) {
			send_named(from, to, 8);
			send_named(from, to, 100);
			checked_send(&a->tx[from], fi_rx_addr(self, to, BITS),
				     &a->rx[to], 8);
		}
		send_named(from, (from + 1) % CONTEXTS, FX_LARGE);
	}
	CHECK_OK(fi_av_remove(a->elder.av, &a->peer, 1, 0));
	CHECK_REFUSED(
		fi_tinject(a->tx[0].ep, "", 1, fi_rx_addr(a->peer, 2, BITS), 0),
		-FI_EINVAL);
	close_hosts();
}

static void contexts_are_one_sender(void)
{
	struct fx_side *tx = &a->tx[2], *rx = &b->rx[1];
	struct fx_name name;

	open_hosts(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR);
	tx->peer_addr = fi_rx_addr(a->peer, 1, BITS);
	for (int named = 0; named < CONTEXTS; named++) {
		rx->peer_addr = fi_rx_addr(b->peer, named, BITS);
		fx_post_trecv(rx,
			      (struct fx_tagged){ .len = 8, .directed = true });
		CHECK_OK(fi_trecv(rx->ep, rx->buf, 8, NULL, rx->peer_addr, 0, 0,
				  NULL));
		for (int i = 0; i < 2; i++) {
			fx_tsend(tx, 0, 8, 0, 1);
			CHECK_EQ(fx_expect_from(rx), b->peer);
			fx_find_tx(tx, 0);
		}
	}
	CHECK_OK(fi_av_remove(b->elder.av, &b->peer, 1, 0));
	fx_trecv(rx, 0, 8, 0);
	fx_tsend(tx, 0, 8, 0, 1);
	name = fx_expect_stranger(rx);
	CHECK(!memcmp(name.bytes, fx_name_of(a->sep).bytes, name.len));
	CHECK(!memcmp(name.bytes, fx_name_of(tx->ep).bytes, name.len));
	close_hosts();
}

static void one_sided_calls(void)
{
	struct fx_side *tx = &a->tx[1], *rx = &b->rx[2];
	uint64_t *word;

	open_hosts(0);
	tx->peer_addr = fi_rx_addr(a->peer, 2, BITS);
	tx->peer_buf = fx_rma_addr(rx, rx->buf);
	tx->peer_key = fi_mr_key(rx->mr);
	fx_fill(tx->buf, FX_MEDIUM, 1);
	fx_post(tx, &(struct fx_request){ .op = FX_WRITE,
					  .len = FX_MEDIUM,
					  .flags = FI_REMOTE_CQ_DATA,
					  .data = 7 });
	CHECK_EQ(fx_next(rx, rx->rx_cq).data, 7);
	CHECK_PAYLOAD(rx->buf, FX_MEDIUM, 1);
	fx_find_tx(tx, 0);
	word = memset(tx->buf, 0, sizeof(*word));
	FX_POST(tx, fi_fetch_atomic(tx->ep, NULL, 1, NULL, word, NULL,
				    tx->peer_addr, tx->peer_buf, tx->peer_key,
				    FI_UINT64, FI_ATOMIC_READ, word));
	fx_find_tx(tx, 0);
	CHECK_PAYLOAD(word, sizeof(*word), 1);
	close_hosts();
}

static void cq_data_waits_for_its_context(void)
{
	struct fx_side *tx = &a->tx[1], *rx = &b->rx[2];

	open_hosts(0);
	fx_close_ep(rx);
	tx->peer_addr = fi_rx_addr(a->peer, 2, BITS);
	tx->peer_buf = fx_rma_addr(rx, rx->buf);
	tx->peer_key = fi_mr_key(rx->mr);
	for (uint64_t data = 1; data <= 2; data++) {
		fx_post(tx, &(struct fx_request){ .op = FX_WRITE,
						  .len = 8,
						  .flags = FI_REMOTE_CQ_DATA,
						  .data = data });
		fx_find_tx(tx, 0);
	}
	fx_expect_quiet(tx);
	open_rx(b, 2);
	CHECK_EQ(fx_next(rx, rx->rx_cq).data, 1);
	CHECK_EQ(fx_next(rx, rx->rx_cq).data, 2);
	close_hosts();
}

static void with_an_ordinary_endpoint(void)
{
	struct fx_side plain;
	fi_addr_t to_plain, to_b;

	open_host(b, FI_DIRECTED_RECV);
	open_domain(&plain, FI_DIRECTED_RECV);
	plain.ep = fx_endpoint(&plain, plain.info);
	plain.peer = &b->elder;
	to_plain = fx_insert(&b->elder, plain.ep);
	to_b = fx_insert(&plain, b->sep);
	for (int i = 0; i < CONTEXTS; i++) {
		b->tx[i].peer = b->rx[i].peer = &plain;
		checked_send(&plain, fi_rx_addr(to_b, i, BITS), &b->rx[i], 8);
		fx_post_trecv(&plain,
			      (struct fx_tagged){ .len = 8, .directed = true });
		b->tx[i].peer_addr = to_plain;
		fx_tsend(&b->tx[i], 0, 8, 0, 1);
		fx_find_rx(&plain, 0, 8, 1);
		fx_find_tx(&b->tx[i], 0);
	}
	fx_close(&plain);
	close_host(b);
}

/* The port behind the last context is another endpoint's. */
static void no_such_context(void)
{
	struct fx_side *tx = &a->tx[0], *other = &b->elder;
	struct fi_cq_err_entry entry;
	union fx_sockaddr name;
	fi_addr_t beyond;

	open_hosts(0);
	name = fx_sockaddr(other->config.addr, fx_name_port(b->sep) + CONTEXTS);
	memcpy(other->info->src_addr, &name, fx_sockaddr_len(&name));
	other->ep = fx_endpoint(other, other->info);
	tx->peer_addr = beyond = fi_rx_addr(a->peer, CONTEXTS, BITS);
	fx_tsend(tx, 0, 8, 0, 1);
	entry = fx_expect(tx, tx->tx_cq, tx->buf, FI_EADDRNOTAVAIL);
	CHECK_TEXT(fx_error_text(tx->tx_cq, &entry), "no such receive context");

	other->peer = tx;
	checked_send(tx, fx_insert(tx, other->ep), other, 8);
	CHECK_REFUSED(fi_tinject(tx->ep, "", 1, beyond, 0), -FI_EADDRNOTAVAIL);
	CHECK_REFUSED(
		fi_tinject(tx->ep, "", 1, fi_rx_addr(a->peer, 64, BITS), 0),
		-FI_EINVAL);
	close_hosts();
}

/* Whichever end has called, nothing is left with a context that only sends. */
static void more_senders_than_receivers(void)
{
	struct fx_side *tx = &a->tx[0];
	struct fi_cq_err_entry entry;
	struct fi_info *info;

	open_host(a, FI_SOURCE);
	open_domain(&b->elder, 0);
	info = b->elder.info;
	info->ep_attr->tx_ctx_cnt = CONTEXTS;
	CHECK_OK(fi_scalable_ep(b->elder.domain, info, &b->sep, NULL));
	CHECK_OK(fi_scalable_ep_bind(b->sep, &b->elder.av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		fx_sibling_open(&b->tx[i], &b->elder);
		open_tx(b, i);
		b->tx[i].peer = &a->elder;
	}
	tx->peer = a->rx[0].peer = &b->elder;
	a->peer = fx_insert(&a->elder, b->sep);

	tx->peer_addr = fi_rx_addr(a->peer, 2, BITS);
	fx_tsend(tx, 0, 8, 0, 1);
	entry = fx_expect(tx, tx->tx_cq, tx->buf, FI_EADDRNOTAVAIL);
	CHECK_TEXT(fx_error_text(tx->tx_cq, &entry), "only transmits");

	for (int i = 1; i < CONTEXTS; i++) {
		b->tx[i].peer_addr = fx_insert(&b->elder, a->sep);
		fx_trecv(&a->rx[0], 0, 8, 1);
		fx_tsend(&b->tx[i], 0, 8, 1, i);
		CHECK_EQ(fx_expect_from(&a->rx[0]), a->peer);
		CHECK_PAYLOAD(a->rx[0].buf, 8, i);
		CHECK_REFUSED(fi_tinject(tx->ep, "", 1,
					 fi_rx_addr(a->peer, i, BITS), 0),
			      -FI_EADDRNOTAVAIL);
	}
	close_hosts();
}

static void contexts_close_alone(void)
{
	struct fx_side *tx = &a->tx[1], *rx = &b->rx[1];

	open_hosts(0);
	send_named(1, 1, 8);

	/* A closed context's receive takes no message. */
	fx_trecv(rx, 0, 8, 100);
	fx_close_ep(rx);
	fx_tsend(tx, 0, 8, 100, 1);
	fx_find_tx(tx, 0);
	checked_send(&b->tx[1], fi_rx_addr(b->peer, 1, BITS), &a->rx[1], 8);
	open_rx(b, 1);
	fx_trecv(rx, 8, 8, 100);
	fx_find_rx(rx, 8, 8, 1);
	CHECK(memcmp(rx->buf, rx->buf + 8, 8) != 0);

	/* Nor is a closed context's buffer read. */
	fx_tsend(tx, 0, FX_LARGE, 101, 2);
	fx_await_arrival(rx, 101);
	fx_close_ep(tx);
	CHECK_TEXT(fx_log_take(), "dropped 1 transmits");
	fx_await_peers(rx, 0);
	fx_trecv(rx, 0, FX_LARGE, 101);
	CHECK(fx_find(rx, rx->rx_cq, rx->buf).err);
	checked_send(&b->tx[1], fi_rx_addr(b->peer, 1, BITS), &a->rx[1], 8);

	fx_close_ep(&a->rx[1]);
	fx_await_peers(rx, 0);
	open_tx(a, 1);
	open_rx(a, 1);
	send_named(1, 1, FX_LARGE);
	close_hosts();
}

static void *pass_on(void *object)
{
	int index = (int)((struct fx_side *)object - a->tx);
	struct fx_side *tx = &a->tx[index], *rx = &a->rx[index];

	tx->peer_addr = fi_rx_addr(a->peer, (index + 1) % CONTEXTS, BITS);
	for (size_t i = 0; i < ROUNDS; i++) {
		size_t len = i % 5 ? 8 + i : FX_LARGE;

		fx_trecv(rx, FX_LARGE, FX_LARGE, i);
		fx_tsend(tx, 0, len, i, i + (index + 1) % CONTEXTS);
		fx_find_rx(rx, FX_LARGE, len, i + index);
		fx_find_tx(tx, 0);
	}
	return NULL;
}

static void a_thread_for_each_context(void)
{
	open_host(a, 0);
	a->peer = fx_insert(&a->elder, a->sep);
	fx_in_threads(pass_on, a->tx, sizeof(*a->tx), CONTEXTS);
	close_host(a);
}

static void named_port(void)
{
	struct fx_side *side = &a->elder;
	union fx_sockaddr name;
	struct fid_ep *second;

	open_domain(side, 0);
	open_scalable(a);
	name = fx_sockaddr(side->config.addr, fx_name_port(a->sep) - 1);
	CHECK_OK(fi_scalable_ep(side->domain, side->info, &second, NULL));
	CHECK_REFUSED(fi_setname(&second->fid, &name, fx_sockaddr_len(&name)),
		      -FI_EADDRINUSE);
	name = fx_sockaddr(side->config.addr, fx_name_port(a->sep));
	CHECK_OK(fi_close(&a->sep->fid));
	CHECK_OK(fi_setname(&second->fid, &name, fx_sockaddr_len(&name)));
	CHECK_EQ(fx_name_port(second), fx_port(&name));
	CHECK_OK(fi_close(&second->fid));
	fx_close(side);
}

static void bad_input(void)
{
	struct fx_side *side = &a->elder;
	struct fid_ep *tx, *rx, *again;
	struct fid_av *av;
	size_t value = 0;

	open_domain(side, 0);
	CHECK_REFUSED(fi_av_open(side->domain,
				 &(struct fi_av_attr){ .rx_ctx_bits = 33 }, &av,
				 NULL),
		      -FI_EINVAL);
	side->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	CHECK_REFUSED(fi_scalable_ep(side->domain, side->info, &again, NULL),
		      -FI_EINVAL);
	open_scalable(a);
	CHECK_REFUSED(fi_scalable_ep_bind(a->sep, &side->tx_cq->fid, 0),
		      -FI_EINVAL);
	CHECK_REFUSED(fi_tx_context(a->sep, CONTEXTS, NULL, &tx, NULL),
		      -FI_EINVAL);
	CHECK_REFUSED(fi_rx_context(a->sep, -1, NULL, &rx, NULL), -FI_EINVAL);
	CHECK_OK(fi_enable(a->sep));
	CHECK_REFUSED(fi_tinject(a->sep, "", 1, 0, 0), -FI_EOPNOTSUPP);
	CHECK_OK(fi_setopt(&a->sep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &(size_t){ 99 }, sizeof(size_t)));

	CHECK_OK(fi_tx_context(a->sep, 1, NULL, &tx, NULL));
	CHECK_OK(fi_rx_context(a->sep, 1, NULL, &rx, NULL));
	CHECK_OK(fi_getopt(&rx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &value, &(size_t){ sizeof(value) }));
	CHECK_EQ(value, 99);
	CHECK_REFUSED(fi_rx_context(a->sep, 1, NULL, &again, NULL), -FI_EBUSY);
	CHECK_REFUSED(fi_close(&a->sep->fid), -FI_EBUSY);
	CHECK_REFUSED(fi_enable(tx), -FI_ENOCQ);
	CHECK_REFUSED(fi_ep_bind(tx, &side->tx_cq->fid, FI_RECV),
		      -FI_EBADFLAGS);
	CHECK_OK(fi_ep_bind(tx, &side->tx_cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_enable(tx));
	CHECK_REFUSED(fi_ep_bind(tx, &side->rx_cq->fid, FI_TRANSMIT),
		      -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_recv(rx, NULL, 0, NULL, 0, NULL), -FI_EOPBADSTATE);
	CHECK_REFUSED(fi_enable(rx), -FI_ENOCQ);
	CHECK_OK(fi_ep_bind(rx, &side->rx_cq->fid, FI_RECV));
	CHECK_OK(fi_enable(rx));
	CHECK_REFUSED(fi_tinject(rx, "", 1, 0, 0), -FI_EOPNOTSUPP);
	CHECK_OK(fi_recv(rx, NULL, 0, NULL, FI_ADDR_UNSPEC, &value));
	CHECK_OK(fi_cancel(&rx->fid, &value));
	fx_expect(side, side->rx_cq, &value, FI_ECANCELED);
	CHECK_OK(fi_close(&tx->fid));
	CHECK_OK(fi_close(&rx->fid));
	CHECK_OK(fi_close(&a->sep->fid));
	fx_close(side);
}

static const struct fx_case cases[] = {
	FX_CASE(offers),
	FX_CASE(each_context_reaches_each),
	FX_CASE(contexts_are_one_sender),
	FX_CASE(one_sided_calls),
	FX_CASE(cq_data_waits_for_its_context),
	FX_CASE(with_an_ordinary_endpoint),
	FX_CASE(no_such_context),
	FX_CASE(more_senders_than_receivers),
	FX_CASE(contexts_close_alone),
	FX_CASE(a_thread_for_each_context),
	FX_CASE(named_port),
	FX_CASE(bad_input),
};

FX_MAIN(cases)
