# shellcheck shell=bash
# Builds siw, the software iWARP driver that Debian's kernel leaves out, from the
# source and headers of exactly the guest's kernel.
# shellcheck disable=SC2034,SC2154 # shares variables with image.sh and vm

# The headers' package names the rest of the kernel's build system.
download_siw_packages() {
	local others

	quietly apt-get download "linux-headers-$release=$version" || return
	mapfile -t others < <(dpkg -f linux-headers-"$release"_*.deb Depends |
		grep -oE 'linux-(headers|kbuild)-[^ ,]+' | sed "/^linux-headers/s/\$/=$version/")
	quietly apt-get download "linux-source-$series=$version" "${others[@]}"
}

# Returns 77 if the packages are not to be had.
build_siw() {
	local package compiler

	say "building siw for Linux $release"
	download_siw_packages || { apt_refresh && download_siw_packages; } || return 77
	compiler=$(dpkg -f linux-headers-"$release"_*.deb Depends | grep -oE 'gcc-[0-9]+')
	need_packages make libelf1 "${compiler:-gcc}"
	mkdir tree || return
	for package in linux-{headers,kbuild}-*.deb; do
		dpkg -x "$package" tree || return
	done
	dpkg --fsys-tarfile linux-source-*.deb | tar -xO --wildcards '*/linux-source-*.tar.xz' |
		xz -dT0 | tar -x -C tree --strip-components 4 "linux-source-$series/drivers/infiniband/sw/siw" ||
		return
	# The headers expect to be installed, and type information would need pahole.
	sed -i "s| /usr/src/| $PWD/tree/usr/src/|" "tree/usr/src/linux-headers-$release/Makefile" &&
		quietly make -j"$(nproc)" -C "tree/usr/src/linux-headers-$release" M="$PWD/tree/siw" \
			CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= KCFLAGS=-g0 modules &&
		mv tree/siw/siw.ko . && rm -rf tree ./*.deb
}

# Sets siw_module. Returns 77 if the source cannot be downloaded; a failed build
# is fatal.
need_siw() {
	local release series version status=0

	release=$(ls "$kernel/lib/modules")
	series=$(cut -d . -f 1,2 <<<"$release")
	version=$(LC_ALL=C grep -aoP 'Debian \K[^ ]+(?= \(\d{4}-)' "$kernel/vmlinuz" | sed -n 1p)
	[[ $version ]] || die "the guest's kernel does not name its Debian version"
	siw_module=$cache/siw-$debian_arch-$version/siw.ko
	cached "siw-$debian_arch-$version" build_siw || status=$?
	((status == 0 || status == 77)) || die "cannot build siw"
	((status == 0)) || say "cannot download the source of Linux $version, for siw"
	return "$status"
}
