# shellcheck shell=bash
# The example suite: the echo server and client of examples/.
# shellcheck disable=SC2154

suite_example() {
	local PATH=$build/examples:$root/examples:$PATH

	add_case quick bond failover "echo-test bond"
	add_case full two two-devices "echo-test two"
	run_queued
}
