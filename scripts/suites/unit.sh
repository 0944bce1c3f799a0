# shellcheck shell=bash
# The unit suite: "make check" on the host, one verdict for each program.
# shellcheck disable=SC2154

suite_unit() {
	local verdict name status=0 seen=0 log=$logs/unit.log

	say "unit: make check"
	make -C "$build" -j"$(nproc)" check VERBOSE=1 AM_COLOR_TESTS=no >"$log" 2>&1 || status=$?
	while read -r verdict name; do
		seen=1
		case $verdict in
		PASS: | SKIP:) ! wanted quick "unit/${name##*/}" || record "${verdict%:}" "unit/${name##*/}" ;;
		*) record FAIL "unit/${name##*/}" ;;
		esac
	done < <(sed '/^====/q' "$log" | grep -E '^(PASS|SKIP|X?FAIL|XPASS|ERROR): ')
	if ((status != 0 || !seen)); then
		tail -n 80 "$log"
		grep -q '^FAIL unit/' "$results" ||
			record FAIL unit "make check ran no test, or ended with $status"
	fi
}
