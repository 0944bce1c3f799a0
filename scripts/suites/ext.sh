# shellcheck shell=bash
# The ext suite: braid's own test programs, as fabtests-ext/cases.txt lists them.
# shellcheck disable=SC2154

suite_ext() {
	read_cases "$root/fabtests-ext/cases.txt" add_case
}
