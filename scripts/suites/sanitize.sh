# shellcheck shell=bash
# The sanitize suite: "make check" under ASan with UBSan, and under TSan; and the
# quick cases of the ext suite, in guests, under the first two.
# shellcheck disable=SC2154

# configure_variant NAME VARIABLE=VALUE...: a build of its own in $build/NAME.
configure_variant() {
	configure_braid
	mkdir -p "$build/$1"
	[[ -e $build/$1/Makefile ]] ||
		quietly env -C "$build/$1" "$root/configure" "${@:2}" || die "configure failed"
}

# sanitized NAME VARIANT SANITIZERS COMMAND...
sanitized() {
	wanted full "sanitize/$1" || return 0
	say "sanitize: $1, with -fsanitize=$3"
	configure_variant "$2" \
		CFLAGS="-g -O1 -fno-omit-frame-pointer -fsanitize=$3 -fno-sanitize-recover=all"
	TSAN_OPTIONS=halt_on_error=1 UBSAN_OPTIONS=print_stacktrace=1 host_case full "$1" "${@:4}"
}

suite_sanitize() {
	local check=(-j"$(nproc)" check VERBOSE=1)

	sanitized asan asan address,undefined make -C "$build/asan" "${check[@]}"
	BRAID_STRIDE=${BRAID_STRIDE:-23} sanitized tsan tsan thread make -C "$build/tsan" "${check[@]}"
	sanitized guests asan address,undefined env BRAID_BUILD="$build/asan" "$root/scripts/test" ext
}
