# shellcheck shell=bash
# The released suite: holds this build to the last release, which it builds from
# the repository's history. The release's own programs run on today's provider,
# and the two providers talk to each other.
# shellcheck disable=SC2154

released_commit=9099d83b7dc2023fb31ab576884f5d352a59e0e7
released=$cache/released-${released_commit:0:12}

# Of the cases that the release calls quick, these are; the rest need --full.
released_quick=(msg-completions rdm-offers rdm-multi-recv rdm-shmem)

# These cases end a connection on purpose, by an operation that the peer refuses.
released_without_resuming=(msg-semantics rdm-faults)

# idle_peer_* begins by checking that 1024 packets are more than an idle peer takes, which
# held for the release's 256 buffers. Today's program has that case with more packets.
declare -A released_patterns=([rdm-flow]="'[!i]*' 'in*'")

configure_released() {
	say "configuring the release, ${released_commit:0:7}"
	git -C "$root" archive "$released_commit" | tar -x &&
		quietly ./autogen.sh &&
		quietly ./configure --disable-dependency-tracking CFLAGS=-O0
}

# Has the arguments of add_case. Notes the programs that must be built.
add_released_program() {
	local when=full setting=

	[[ $1 == quick ]] || return 0
	[[ " ${released_quick[*]} " != *" $3 "* ]] || when=quick
	wanted "$when" "$suite/own/$3" || return 0
	[[ $4 =~ test_[a-z_]+ ]] || die "the release's case $3 names no program"
	targets+=("fabtests-ext/${BASH_REMATCH[0]}")
	[[ " ${released_without_resuming[*]} " != *" $3 "* ]] || setting="FI_BRAID_RESUME=0 "
	# No program of today's may stand in for the release's.
	add_case "$when" "$2" "own/$3" "$setting${4/"${BASH_REMATCH[0]}"/"${released@Q}/${targets[-1]}"} ${released_patterns[$3]-}"
}

# Has the arguments of add_case.
add_released_talk() {
	wanted "$1" "$suite/$3" || return 0
	targets+=(prov/braid/libbraid-fi.la)
	add_case "$1" "$2" "$3" "BRAID_RELEASED=${released@Q}/prov/braid/.libs $4"
}

suite_released() {
	local targets=()

	if [[ $provider != braid ]]; then
		skip_case quick all "only braid has a release to compare with"
		return
	fi
	[[ ! -e $root/.git ]] || need_packages git
	if [[ ! -e $root/.git ]] || ! git -C "$root" cat-file -e "$released_commit^{commit}" 2>/dev/null; then
		skip_case quick all "needs a git checkout whose history has ${released_commit:0:7}"
		return
	fi
	cached "${released##*/}" configure_released || die "cannot configure the release"
	read_cases "$released/fabtests-ext/cases.txt" add_released_program
	read_cases "$root/fabtests-ext/released/cases.txt" add_released_talk
	((${#targets[@]} == 0)) ||
		quietly flock "$released.lock" make -C "$released" -j"$(nproc)" "${targets[@]}" ||
		die "cannot build the release"
}
