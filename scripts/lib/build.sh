# shellcheck shell=bash
# Installs the build's dependencies, and builds braid in $build.
# shellcheck disable=SC2154 # common.sh sets the paths

need_toolchain() {
	need_packages gcc libc6-dev make autoconf automake libtool pkg-config \
		libfabric-dev libfabric-bin libibverbs-dev librdmacm-dev \
		ibverbs-providers libcmocka-dev valgrind iproute2 xz-utils
}

# Once there is a Makefile, make itself repeats these steps as needed.
configure_braid() {
	need_toolchain
	[[ -x $root/configure ]] || quietly "$root/autogen.sh" || die "autogen.sh failed"
	mkdir -p "$build"
	[[ -e $build/Makefile ]] ||
		quietly env -C "$build" "$root/configure" --enable-werror || die "configure failed"
}

build_braid() {
	configure_braid
	say "building in $build"
	quietly make -C "$build" -j"$(nproc)" || die "the build failed"
}

export FI_PROVIDER_PATH=$build/prov/braid/.libs
PATH=$build/fabtests-ext:$root/fabtests-ext:$PATH
