# shellcheck shell=bash
# Provides the guest's emulator, kernel and initramfs for this architecture.
# shellcheck disable=SC2034,SC2154 # shares variables with common.sh and vm

case $(uname -m) in
x86_64)
	debian_arch=amd64 qemu_package=qemu-system-x86
	qemu=(qemu-system-x86_64 -machine q35) console=ttyS0
	;;
aarch64)
	debian_arch=arm64 qemu_package=qemu-system-arm
	qemu=(qemu-system-aarch64 -machine "virt,gic-version=max") console=ttyAMA0
	;;
*)
	die "no guest is defined for $(uname -m)"
	;;
esac
kernel=$cache/kernel-$debian_arch

download_kernel() {
	local meta package

	for meta in "linux-image-6.12-$debian_arch" "linux-image-$debian_arch"; do
		package=$(apt-cache depends "$meta" 2>/dev/null |
			awk '/Depends: linux-image-[0-9]/ { print $2; exit }')
		if [[ $package ]]; then
			quietly apt-get download "$package"
			return
		fi
	done
	return 1
}

# Copies what mounts the host's root to ./early, numbered in loading order.
collect_early_modules() {
	local path name n=10

	mkdir early || return
	while read -r path; do
		name=early/$((n++))-$(basename "$path" .xz)
		xz -dcf "$path" >"$name" || return
	done < <(modprobe -C /dev/null -d "$PWD" -S "$1" --show-depends -a \
		virtio_pci 9pnet_virtio 9p overlay |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
	((n > 10))
}

unpack_kernel() {
	local release

	say "downloading the guest's kernel"
	download_kernel || { apt_refresh && download_kernel; } || return
	dpkg -x ./*.deb . && rm ./*.deb || return
	[[ -d lib ]] || ln -s usr/lib lib
	release=$(ls lib/modules)
	depmod -b "$PWD" "$release" && ln -s "boot/vmlinuz-$release" vmlinuz &&
		collect_early_modules "$release"
}

need_guest() {
	need_packages "$qemu_package" busybox-static cpio kmod xz-utils iproute2 \
		nftables ibverbs-providers
	cached "${kernel##*/}" unpack_kernel || die "cannot get a kernel for the guest"
}

# make_initramfs DIR: writes DIR/initramfs.
make_initramfs() (
	mkdir -p "$1/tree/bin" && cd "$1/tree" || return
	cp /bin/busybox bin/ && cp "$root/scripts/guest/init" . &&
		cp -r "$kernel/early" . || return
	find . | cpio --quiet -o -H newc -R 0:0 >"$1/initramfs"
)
