# shellcheck shell=bash
# The doctor suite: each finding of fi_braid_doctor, and the command for it.
# shellcheck disable=SC2154

suite_doctor() {
	local PATH=$build/prov/braid/tools:$root/prov/braid/tools/test:$PATH

	need_packages jq strace
	read_cases "$root/prov/braid/tools/test/cases.txt" add_case
	run_queued
}
