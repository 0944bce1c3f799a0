# shellcheck shell=bash
# The sanitize suite: "make check" under ASan with UBSan, and under TSan.
# shellcheck disable=SC2154

# configure_variant NAME VARIABLE=VALUE...: a build of its own in $build/NAME.
configure_variant() {
	configure_braid
	mkdir -p "$build/$1"
	[[ -e $build/$1/Makefile ]] ||
		quietly env -C "$build/$1" "$root/configure" "${@:2}" || die "configure failed"
}

# sanitized NAME SANITIZERS
sanitized() {
	wanted full "sanitize/$1" || return 0
	say "sanitize: make check with -fsanitize=$2"
	configure_variant "$1" \
		CFLAGS="-g -O1 -fno-omit-frame-pointer -fsanitize=$2 -fno-sanitize-recover=all"
	TSAN_OPTIONS=halt_on_error=1 UBSAN_OPTIONS=print_stacktrace=1 host_case full "$1" \
		make -C "$build/$1" -j"$(nproc)" check VERBOSE=1
}

suite_sanitize() {
	sanitized asan address,undefined
	BRAID_STRIDE=${BRAID_STRIDE:-23} sanitized tsan thread
}
