# shellcheck shell=bash
# Prints and counts verdicts, which collect in the file named by $results.

# record PASS|FAIL|SKIP NAME [NOTE]
record() {
	printf '%s %s%s\n' "$1" "$2" "${3:+ ($3)}" | tee -a "${results:?}"
}

count() {
	grep -c "^$1 " "$results" || true
}

# Fails if anything failed, or if nothing passed.
summarize() {
	if (($(count FAIL))); then
		echo
		grep '^FAIL ' "$results"
	fi
	echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
	(($(count FAIL) == 0 && $(count PASS) > 0))
}
