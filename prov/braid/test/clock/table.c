/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Prints, as CSV, what each operation takes by the virtual clock: on the
 * default lanes, on one lane, and ideally, as one request on one QP.
 */
#include "timed.h"

#define BUFFER (128 * FX_MIB)

static const size_t lens[] = {
	8,	     4 * FX_KIB,   16 * FX_KIB,	 32 * FX_KIB,
	64 * FX_KIB, 256 * FX_KIB, 512 * FX_KIB, FX_MIB,
	4 * FX_MIB,  16 * FX_MIB,  64 * FX_MIB,
};

struct cell {
	double trips;
	unsigned int far_trips;
	struct timed_result alone;
	double port_percent; /* that a burst reaches */
};

struct column {
	struct cell cells[TIMED_OPS][FX_COUNT(lens)];
};

static struct cell measure_cell(enum timed_op op, size_t len)
{
	size_t burst = BUFFER / len < TIMED_BURST ? BUFFER / len : TIMED_BURST;
	struct cell cell = { .trips = timed_trips(op, len) };

	cell.far_trips = timed_far_trips(op, len);
	cell.alone = timed_run(op, len, 1);
	cell.port_percent = 100 * timed_port_us(burst * len) /
			    timed_run(op, len, burst).completed_us;
	return cell;
}

static void measure(struct fx_config config, struct column *column)
{
	timed_open(config, &timed_figures);
	for (enum timed_op op = 0; op < TIMED_OPS; op++)
		for (size_t i = 0; i < FX_COUNT(lens); i++)
			column->cells[op][i] = measure_cell(op, lens[i]);
	bed_close();
}

static void print_cell(const struct cell *cell)
{
	printf(",%.1f,%u,%llu,%.2f,%.1f", cell->trips, cell->far_trips,
	       (unsigned long long)cell->alone.requests, cell->alone.arrived_us,
	       cell->port_percent);
}

static void print_row(const char *name, enum timed_op op, size_t len,
		      const struct cell *all, const struct cell *one)
{
	unsigned int trips = op == TIMED_WRITE || op == TIMED_READ ? 2 : 1;
	double ideal_us = trips * (double)timed_figures.delay_ns / 1000 +
			  timed_port_us(len);

	printf("%s,%s,%zu,%u,%.2f", name, timed_op_names[op], len, trips,
	       ideal_us);
	print_cell(all);
	print_cell(one);
	printf(",%.3f\n", all->alone.arrived_us / one->alone.arrived_us);
}

static void print_rows(const char *name, struct fx_config config)
{
	static struct column all, one;

	config.buf_size = BUFFER;
	measure(config, &all);
	config.lanes = 1;
	measure(config, &one);
	for (enum timed_op op = 0; op < TIMED_OPS; op++)
		for (size_t i = 0; i < FX_COUNT(lens); i++)
			print_row(name, op, lens[i], &all.cells[op][i],
				  &one.cells[op][i]);
}

/* Only the last case has buffers that the application has not registered. */
int main(int argc, char **argv)
{
	if (argc != 1) {
		fprintf(stderr, "usage: %s\n", argv[0]);
		return 2;
	}
	bed_set("FI_BRAID_CACHE_SIZE", 0);
	puts("modelled endpoint,operation,bytes,ideal trips,ideal us,"
	     "trips,far trips,requests,us,burst %,1-lane trips,1-lane far trips,"
	     "1-lane requests,1-lane us,1-lane burst %,x 1 lane");
	print_rows("MSG", (struct fx_config){ .type = FI_EP_MSG });
	print_rows("RDM", (struct fx_config){ .type = FI_EP_RDM });
	print_rows("RDM with no cache",
		   (struct fx_config){ .type = FI_EP_RDM, .no_desc = true });
	return 0;
}
