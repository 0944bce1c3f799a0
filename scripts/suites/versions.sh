# shellcheck shell=bash
# The versions suite: the one provider binary, and the system's fi_info and
# fi_pingpong, under each release of the libfabric library.
# shellcheck disable=SC2154

# add_version quick|full VERSION LIBDIR
add_version() {
	local type setup

	# Without this check a library that failed to load would test the system's.
	printf -v setup 'export LD_LIBRARY_PATH=%q; fi_info --version | grep -F %q' \
		"$3" "libfabric: $2"
	add_case "$1" one "$2/fi_info" \
		"$setup && fi_info -p $provider -t FI_EP_MSG | grep -x 'provider: $provider'"
	for type in msg dgram; do
		add_case "$1" one "$2/fi_pingpong-$type" \
			"$setup && pair fi_pingpong -p $provider -e $type -c -I 20 -S 1024 -- \$BRAID_ADDR || exit 1"
	done
}

suite_versions() {
	add_version quick "$(pkg-config --modversion libfabric)" \
		"$(pkg-config --variable libdir libfabric)"
	if need_upstream; then
		add_version quick 2.1.0 "$upstream/lib"
	else
		skip_case quick 2.1.0 "cannot download libfabric's source"
	fi
	if [[ $level == full ]] && need_conda; then
		add_version full 2.6.0 "$conda/env/lib"
		[[ $provider != braid ]] ||
			add_case full two 2.6.0/lnx "LD_LIBRARY_PATH=${conda@Q}/env/lib test_rdm_lnx"
	else
		skip_case full 2.6.0 "needs micromamba and conda-forge's libfabric"
	fi
}
