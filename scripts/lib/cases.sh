# shellcheck shell=bash
# Collects the suites' cases, and runs them with one boot for each topology.
# scripts/test sets the options that are used here.
# shellcheck disable=SC2154

declare -A queued=()

# wanted quick|full NAME
wanted() {
	[[ $1 == quick || $level == full ]] && [[ $2 =~ $filter ]]
}

# add_case quick|full TOPOLOGY NAME COMMAND
add_case() {
	wanted "$1" "$suite/$3" || return 0
	queued[$2]+=$suite/$3$'\t'$4$'\n'
}

# skip_case quick|full NAME REASON
skip_case() {
	! wanted "$1" "$suite/$2" || record SKIP "$suite/$2" "$3"
}

# read_cases FILE FUNCTION: calls FUNCTION as add_case is called, for each line.
read_cases() {
	local when topology name command

	while read -r -u 3 when topology name command || [[ $when ]]; do
		[[ $when && $when != \#* ]] || continue
		[[ $when =~ ^(quick|full)$ && $command ]] ||
			die "$1: expected 'quick|full topology name command' at '$when $topology $name'"
		"$2" "$when" "$topology" "$name" "$command"
	done 3<"$1"
}

# run_guest TOPOLOGY CASES [BOOT]: after a fault of the emulator, the cases that
# have no result yet get another boot.
run_guest() {
	local own name rest status=0 boot=${3:-1} dir=$logs/$suite-$1${3:+-boot$3}

	mkdir -p "$dir"
	printf %s "$2" >"$dir/cases"
	: >"$dir/results"
	say "$suite: $(wc -l <"$dir/cases") cases on topology $1"
	own=$(awk -F '\tBRAID_CASE_TIMEOUT=' '{ sum += $2 } END { print sum + 0 }' "$dir/cases")
	"$root/scripts/vm" --topology "$1" --share "$dir" \
		--timeout $((120 + own + $(wc -l <"$dir/cases") * (BRAID_CASE_TIMEOUT + 10))) \
		run-cases "$dir" || status=$?
	cat "$dir/results" >>"$results"
	rest=$(tail -n +$(($(wc -l <"$dir/results") + 1)) "$dir/cases")
	if ((status == 123 && boot < 3)); then
		[[ ! $rest ]] || run_guest "$1" "$rest"$'\n' $((boot + 1))
		return
	fi
	if ((status == 77)) && [[ $1 == siw* ]]; then
		while IFS=$'\t' read -r name _; do
			record SKIP "$name" "cannot download the source of the guest's kernel, for siw"
		done <<<"$rest"
		return
	fi
	((status == 0)) || record FAIL "$suite/guest-$1" "scripts/vm ended with $status"
	[[ ! $rest ]] || while IFS=$'\t' read -r name _; do
		record FAIL "$name" "the guest ended first"
	done <<<"$rest"
}

run_queued() {
	local topology

	for topology in "${!queued[@]}"; do
		run_guest "$topology" "${queued[$topology]}"
	done
	queued=()
}
