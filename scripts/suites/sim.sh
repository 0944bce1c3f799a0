# shellcheck shell=bash
# The sim suite: many more seeded fault schedules than "make check" plays.
# shellcheck disable=SC2154

# The environment that "make check" gives the programs of the simulation.
on_simulation() {
	FI_PROVIDER=braid FI_PROVIDER_PATH=$build/prov/braid/test/.libs IPATH_NO_BACKTRACE=1 "$@"
}

# host_case NAME COMMAND...: records the verdict, and shows the end of a failure.
host_case() {
	local name=$suite/$1 log=$logs/$suite-${1//\//-}.log

	if "${@:2}" >"$log" 2>&1; then
		record PASS "$name"
	else
		tail -n 60 "$log"
		record FAIL "$name"
	fi
}

suite_sim() {
	local type program=prov/braid/test/scenario/schedules

	for type in msg rdm dgram; do
		wanted full "sim/schedules-$type" || continue
		configure_braid
		quietly make -C "$build" -j"$(nproc)" "$program" || die "the build failed"
		BRAID_ROUNDS=${BRAID_ROUNDS:-10000} host_case "schedules-$type" \
			on_simulation "$build/$program" "$type"
	done
}
