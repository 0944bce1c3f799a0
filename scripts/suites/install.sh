# shellcheck shell=bash
# The install suite: what braid exports and documents, and, with --full, every
# way to build and install it. Nothing is installed outside a guest.
# shellcheck disable=SC2154

# host_case quick|full NAME COMMAND...: the command must check its own steps.
host_case() {
	local start=$SECONDS log=$logs/$suite-$2.log

	wanted "$1" "$suite/$2" || return 0
	if ("${@:3}") >"$log" 2>&1; then
		record PASS "$suite/$2" "$((SECONDS - start)) s"
	else
		record FAIL "$suite/$2" "$((SECONDS - start)) s"
		tail -n 25 "$log" | sed 's/^/    /'
	fi
}

check_exports() {
	local module

	for module in "$FI_PROVIDER_PATH/libbraid-fi.so" "$build/prov/braid/verbs/.libs/libbraid-verbs-fi.so"; do
		diff <(echo fi_prov_ini) <(nm -D --defined-only --format=just-symbols "$module") || return
	done
}

# Prints "USER DEFINER" for each pair of the provider's source files, provider.c
# aside: it lists the endpoint types, and all files log under its name.
list_references() {
	local source object
	local objects=()

	for source in "$root"/prov/braid/src/*/*.c; do
		object=$build/${source#"$root"/}
		objects+=("${object%/*}/.libs/libbraid_la-$(basename "$source" .c).o")
	done
	nm -Ag "${objects[@]}" | awk -F '[: ]+' '
		$(NF - 1) == "U" { users[$NF] = users[$NF] " " $1; next }
		{ definer[$NF] = $1 }
		END {
			for (name in definer)
				for (i = split(users[name], list, " "); i; i--)
					print list[i], definer[name]
		}'
}

# tsort fails on a cycle, and names its files.
check_call_graph() {
	local references

	references=$(list_references) && [[ $references ]] && tsort <<<"$references" >/dev/null
}

# The variables that the provider declares or names, against the manual's list.
check_manual_variables() {
	local declared

	declared=$(env -u FI_PROVIDER fi_info -e | grep -aoE '^# FI_BRAID_[A-Z0-9_]+' | cut -c 3-) || return
	diff <({
		echo "$declared"
		grep -rhoE '"FI_BRAID_[A-Z0-9_]+"' "$root"/prov/braid/{src,tools} --include '*.[ch]' | tr -d '"'
	} | sort -u) <(sed -n '/^\.SH RUNTIME/,/^\.SH/s/^\.B \(FI_BRAID_[A-Z0-9_]*\)$/\1/p' \
		"$root/man/fi_braid.7" | sort -u)
}

# documents PAGE NAME...
documents() {
	local name status=$(($# < 2))

	for name in "${@:2}"; do
		sed 's/\\-/-/g; s/\\f[BIRP]//g' "$root/man/$1" | grep -w -- "$name" >/dev/null ||
			{ echo "$1 lacks $name" && status=1; }
	done
	return "$status"
}

# shellcheck disable=SC2046 # the names are words
check_manual_names() {
	documents fi_ext_braid.3 $(grep -oE '\b(FI_(OPT_)?BRAID|fi_braid)_\w+' \
		"$root/include/rdma/fi_ext_braid.h") &&
		documents fi_braid_check.1 $(grep -ohP '^\s*\{ "\K[a-z-]+' "$root"/fabtests-ext/check/{steps,options}.c) &&
		documents fi_braid_doctor.1 $(cat "$root"/prov/braid/tools/*.c | tr -s '[:space:]' ' ' |
			grep -oP '\( ?report, "\K[a-z-]+(?=")')
}

check_manual_syntax() {
	local page

	for page in "$root"/man/*.[1-8]; do
		diff /dev/null <(groff -t -man -ww -Tutf8 -z "$page" 2>&1) || return
	done
}

# configure_lacks MODULE PACKAGE [VERSION]: the module is absent, or that old.
configure_lacks() {
	local module

	mkdir -p "$work/lacks-$1${3-}/pc" && cd "$work/lacks-$1${3-}" || return
	for module in libfabric libibverbs librdmacm; do
		[[ $module != "$1" || ${3-} ]] || continue
		printf 'Name: %s\nDescription: stand-in\nVersion: %s\n' "$module" \
			"$([[ $module == "$1" ]] && echo "$3" || echo 9)" >"pc/$module.pc"
	done
	! PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$PWD/pc "$work/source/configure" 2>errors &&
		grep "error: $1 .*$2" errors
}

check_dependencies() {
	unpack source && configure_lacks libfabric libfabric-dev &&
		configure_lacks libibverbs libibverbs-dev &&
		configure_lacks libibverbs libibverbs-dev 1.13 &&
		configure_lacks librdmacm librdmacm-dev
}

# unpack DIR: the tarball, as $work/DIR.
unpack() {
	[[ -e $work/braid.tar.xz ]] || {
		make -C "$build" dist && cp "$build/braid-$version.tar.xz" "$work/braid.tar.xz"
	} || return
	mkdir "$work/$1" && tar -xf "$work/braid.tar.xz" -C "$work/$1" --strip-components 1
}

# stage NAME SOURCE OPTION...: builds in $work/NAME, and installs in the kit.
stage() {
	mkdir -p "$work/$1" && cd "$work/$1" && "$2/configure" --enable-werror "${@:3}" &&
		make -j"$(nproc)" && make install DESTDIR="$kit/$1"
}

# With clang, out of tree, into libfabric's own directory.
build_tarball() {
	unpack tarball-source &&
		stage tarball "$work/tarball-source" CC=clang --prefix=/usr \
			--libdir="$(pkg-config --variable libdir libfabric)"
}

# With gcc, in the tree, under /usr/local; then "make check" without root.
build_clone() {
	local unprivileged=()

	git clone -q "file://$root" "$work/clone" && "$work/clone/autogen.sh" &&
		stage clone . CC=gcc || return
	if ((EUID == 0)); then
		chown -R nobody . && unprivileged=(setpriv --reuid nobody --regid nogroup --clear-groups)
	fi
	env -u FI_PROVIDER_PATH "${unprivileged[@]}" make -j"$(nproc)" check VERBOSE=1 &&
		grep -rx ':test-result: PASS' --include '*.trs' .
}

build_headers() {
	unpack headers-source &&
		PKG_CONFIG_PATH=$upstream/lib/pkgconfig stage headers-2.1 "$work/headers-source" &&
		grep -F -- "-I$upstream/include" Makefile
}

build_package() {
	unpack package && cd "$work/package" &&
		DEB_BUILD_OPTIONS="nocheck noautodbgsym parallel=$(nproc)" dpkg-buildpackage -b -us -uc &&
		cp "$work/libfabric-braid_$version"_*.deb "$kit/package"
}

# With RHEL 8's gcc, glibc and kernel headers; also what "make check" would run.
# cmocka 2 deprecates calls that have no replacement in cmocka 1.
build_rhel8() {
	local newest compiler=("$rhel8"/env/bin/*-conda-linux-gnu-gcc)

	unpack rhel8 && cd "$work/rhel8" &&
		PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$rhel8/env/lib/pkgconfig ./configure --enable-werror \
			CC="${compiler[0]}" CPPFLAGS=-Wno-error=deprecated-declarations \
			LDFLAGS="-Wl,-rpath,$rhel8/env/lib,-rpath-link,$rhel8/env/lib" &&
		make -k -j"$(nproc)" check TESTS= || return
	newest=$(objdump -T prov/braid/.libs/libbraid-fi.so | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -n 1)
	echo "the module needs $newest"
	[[ $newest ]] && printf '%s\n' "$newest" GLIBC_2.28 | sort -CV && touch built
}

# The guest runs that build's programs on its module and conda-forge's libraries.
try_rhel8() {
	local name filter=$filter rhel8=$cache/conda-rhel8

	wanted full "$suite/rhel8" || return 0
	filter=.
	if ! need_conda_env "$rhel8" sysroot_linux-64=2.28 gcc_impl_linux-64=8.5 libfabric=1.22 rdma-core cmocka; then
		skip_case full rhel8 "needs micromamba and conda-forge's glibc 2.28 sysroot"
		return
	fi
	host_case full rhel8-build build_rhel8
	[[ -e $work/rhel8/built ]] || return 0
	for name in msg_completions dgram_messages rdm_cache; do
		add_case full one "rhel8-${name/_/-}" "$(printf '%q ' env \
			FI_PROVIDER_PATH="$work/rhel8/prov/braid/.libs" "$work/rhel8/fabtests-ext/test_$name")"
	done
	run_queued
}

# add_installed NAME TOPOLOGY CASE [VARIABLE=VALUE...]
add_installed() {
	add_case full "$2" "$3" "BRAID_CASE_TIMEOUT=400 $(printf '%q ' env -u FI_PROVIDER_PATH "${@:4}" \
		unshare -m "$kit/try-installed" "$kit/$1" "$root" "$build" "$work")"
}

# fi_braid_check from the package: on each kind of device, on one host and two.
add_package_checks() {
	local topology skipped try

	for topology in one siw wire siw-wire; do
		skipped=
		[[ $topology != siw* ]] || skipped='msg-cq-data msg-atomic msg-resume rdm-resume dgram-send'
		try="check-case passes $skipped; check-case corrupted write"
		if [[ $topology == *wire ]]; then
			try+='; check-case peer_dies'
		else
			try+='; check-case no_peer'
		fi
		add_installed package "$topology" "package-check-$topology" \
			BRAID_CORRUPTER="$kit/libcorrupt.so" BRAID_TRY="$try"
	done
}

# installs NAME FUNCTION [VARIABLE=VALUE...]: builds, then tries it in a guest.
installs() {
	local filter=$filter

	wanted full "$suite/$1" || return 0
	filter=.
	host_case full "$1-build" "$2"
	[[ -e $kit/$1 ]] || return 0
	add_installed "$1" one "$1" "${@:3}"
	[[ $1 != package ]] || add_package_checks
	run_queued
}

# The kit is all that the guest keeps: the sources and builds are hidden.
install_everywhere() {
	local path=FI_PROVIDER_PATH=/usr/local/lib/libfabric

	need_packages clang git debhelper dpkg-dev build-essential openmpi-bin libopenmpi-dev
	build_mpi_check openmpi mpicc.openmpi
	mkdir "$kit/mpi"
	cp "$build/mpi/check-openmpi" "$kit/mpi"
	cp "$root"/scripts/guest/bin/{pair,try-installed} "$root/fabtests-ext/mpi/mpi-job" "$kit"
	cp "$root/fabtests-ext/check/test/check-case" "$build/fabtests-ext/check/test/.libs/libcorrupt.so" "$kit"

	host_case full dependencies check_dependencies
	host_case full distcheck env -u FI_PROVIDER_PATH make -C "$build" -j"$(nproc)" distcheck
	installs tarball build_tarball
	installs package build_package
	if [[ -e $root/.git ]]; then
		installs clone build_clone "$path"
	else
		skip_case full clone "this is not a git checkout"
	fi
	if need_upstream; then
		installs headers-2.1 build_headers "$path" LD_LIBRARY_PATH="$upstream/lib"
	else
		skip_case full headers-2.1 "cannot download libfabric's source"
	fi
}

suite_install() {
	local work kit version

	need_packages binutils groff-base
	host_case quick exports check_exports
	host_case quick call-graph check_call_graph
	host_case quick manual-variables check_manual_variables
	host_case quick manual-names check_manual_names
	host_case quick manual-syntax check_manual_syntax
	[[ $level == full ]] || return 0

	version=$(sed -n 's/^PACKAGE_VERSION = //p' "$build/Makefile")
	work=$(mktemp -d -t braid-install.XXXXXX) kit=$(mktemp -d -t braid-kit.XXXXXX)
	chmod a+rx "$work" "$kit"
	install_everywhere
	try_rhel8
	rm -rf "$work" "$kit"
}
