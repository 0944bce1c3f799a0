# shellcheck shell=bash
# The fabtests suite: upstream's tests, from the lists in its runfabtests.sh,
# over the provider itself and under ofi_rxm and ofi_rxd; then the same over
# the stand-in for verbs.
# shellcheck disable=SC2154

# upstream_list NAME: prints the commands in one of runfabtests.sh's arrays.
upstream_list() {
	awk -F '"' -v start="$1_tests=(" \
		'$0 == start { inside = 1 } /^\)/ { inside = 0 } inside && NF == 3 { print $2 }' \
		"$upstream/bin/runfabtests.sh" | grep .
}

# rule ACTION LAYER TEST: prints the value of the first rule that applies.
rule() {
	local line action layer pattern value

	for line in "${rules[@]}"; do
		IFS=$'\t' read -r action layer pattern value <<<"$line"
		if [[ $action == "$1" && $2 =~ ^($layer)$ && $3 =~ $pattern ]]; then
			printf %s "$value"
			return
		fi
	done
	return 1
}

# fabtest_command LAYER STACK KIND TEST
fabtest_command() {
	local command

	printf -v command 'PATH=%q:%s FI_PROVIDER=%q fabtest %s %s %s' "$upstream/bin" \
		"\$PATH" "$2" "$3" "$4" "$(rule append "$1" "$4" || true)"
	command=${command//GOOD_ADDR/\$BRAID_ADDR}
	printf %s "${command//SERVER_ADDR/\$BRAID_ADDR}"
}

# add_fabtest core|rxm|rxd KIND TEST
add_fabtest() {
	local when=full stack=$provider reason command=

	[[ $1 == core ]] || stack+=";ofi_$1"
	! rule omit "$1" "$3" >/dev/null || return 0
	if wanted full "$suite/siw/$stack/$3" && rule siw "$1" "$3" >/dev/null; then
		# There, hints that name a provider get ofi_rxm first.
		[[ $1 != core ]] || command="BRAID_PROV_NAME='$stack;^ofi_rxm' "
		add_case full siw "siw/$stack/$3" "$command$(fabtest_command "$1" "$stack" "$2" "$3") || exit 1"
	fi
	! rule quick "$1" "$3" >/dev/null || when=quick
	wanted "$when" "$suite/$stack/$3" || return 0
	if reason=$(rule exclude "$1" "$3"); then
		skip_case "$when" "$stack/$3" "$reason"
		return
	fi
	command=$(fabtest_command "$1" "$stack" "$2" "$3")
	if [[ $when == quick ]] || { [[ $provider == braid ]] &&
		rule require "$1" "$3" && ! rule optional "$1" "$3"; } >/dev/null; then
		command+=" || exit 1"
	fi
	add_case "$when" one "$stack/$3" "$command"
}

# add_stand_in core|rxm|rxd KIND TEST
add_stand_in() {
	local bytes command reason stack=verbs

	[[ $1 == core ]] || stack+=";ofi_$1"
	! { rule omit "$1" "$3" || rule native "$1" "$3"; } >/dev/null || return 0
	if reason=$(rule exclude "$1" "$3"); then
		skip_case full "stand-in/$stack/$3" "$reason"
		return
	fi
	{ [[ $2 != negative ]] && bytes=$(rule bytes "$1" "$3"); } || bytes=0
	command="stand-in-case carries $bytes env $(fabtest_command "$1" "$stack" "$2" "$3")"
	if rule siw "$1" "$3" >/dev/null; then
		add_case full siw "stand-in/siw/$stack/$3" "$command || exit 1"
	fi
	if { rule quick "$1" "$3" || { rule require "$1" "$3" && ! rule optional "$1" "$3"; }; } >/dev/null; then
		command+=" || exit 1"
	fi
	add_case full one "stand-in/$stack/$3" "$command"
}

# add_test LAYER KIND TEST
add_test() {
	add_fabtest "$@"
	[[ $provider != braid || $level != full ]] || add_stand_in "$@"
}

# add_list LAYER KIND LIST
add_list() {
	local test tests

	tests=$(upstream_list "$3") || die "runfabtests.sh has no list '$3'"
	while read -r test; do
		add_test "$1" "$2" "$test"
	done <<<"$tests"
}

# add_ubertest LAYER CONFIG: upstream's configuration for verbs, renamed.
add_ubertest() {
	local stack=$provider config=$logs/ubertest-$1.test

	[[ $1 == core ]] || stack+=";ofi_$1"
	sed -e "s/prov_name: verbs/prov_name: $provider/" -e '/test_flags:/d' \
		-e '/prov_name:/a test_flags: FT_FLAG_QUICKTEST,' \
		"$upstream/share/fabtests/test_configs/$2" >"$config"
	add_case full one "$stack/fi_ubertest" "$(printf 'PATH=%q:%s FI_PROVIDER=%q fabtest ubertest %q' \
		"$upstream/bin" "\$PATH" "$stack" "$config")"
}

suite_fabtests() {
	local layer rules
	local PATH=$root/prov/braid/verbs/test:$PATH

	if ! need_upstream; then
		record SKIP fabtests "cannot download libfabric's source"
		return
	fi
	mapfile -t rules < <(grep '^[a-z]' "$root/scripts/suites/fabtests-rules.txt")
	for layer in core rxm; do
		add_list "$layer" pair functional
		add_list "$layer" pair short
		add_list "$layer" unit unit
		add_list "$layer" negative neg_unit
	done
	add_test rxd pair "fi_rdm_tagged_pingpong -I 5 -v"
	add_ubertest core verbs/quick.test
	add_ubertest rxm ofi_rxm/verbs.test
	[[ $provider != braid ]] || read_cases "$root/prov/braid/verbs/test/cases.txt" add_case
	run_queued
}
