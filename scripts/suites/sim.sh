# shellcheck shell=bash
# The sim suite: many more seeded fault schedules and peers than "make check" has.
# shellcheck disable=SC2154

# The environment that "make check" gives the programs of the simulation.
on_simulation() {
	FI_PROVIDER=braid FI_PROVIDER_PATH=$build/prov/braid/test/.libs IPATH_NO_BACKTRACE=1 "$@"
}

suite_sim() {
	local type peers=${BRAID_PEERS:-10000} program=prov/braid/test/scenario/schedules

	for type in msg rdm dgram; do
		wanted full "sim/schedules-$type" || continue
		configure_braid
		quietly make -C "$build" -j"$(nproc)" "$program" || die "the build failed"
		BRAID_ROUNDS=${BRAID_ROUNDS:-10000} host_case full "schedules-$type" \
			on_simulation "$build/$program" "$type"
		[[ $type == dgram ]] || BRAID_GPU=1 BRAID_ROUNDS=$((${BRAID_ROUNDS:-10000} / 10)) \
			host_case full "schedules-$type-gpu" on_simulation "$build/$program" "$type"
	done
	wanted full sim/scale || wanted full sim/scale-tenth || return 0
	program=prov/braid/test/scenario/scale
	configure_braid
	quietly make -C "$build" -j"$(nproc)" "$program" || die "the build failed"
	BRAID_PEERS=$((peers / 10)) BRAID_LIMIT=26 BRAID_RANKS=26 host_case full scale-tenth \
		on_simulation "$build/$program" hub all_to_all
	BRAID_PEERS=$peers BRAID_LIMIT=256 BRAID_RANKS=256 host_case full scale \
		on_simulation "$build/$program" hub all_to_all
}
