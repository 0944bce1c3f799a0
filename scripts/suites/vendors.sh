# shellcheck shell=bash
# The vendors suite: registering GPU memory by pointer, on the simulated device,
# against stand-ins for the vendors' libraries that are built on their real headers.
# shellcheck disable=SC2154

suite_vendors() {
	local pair program=prov/braid/test/vendors/exports dir=$build/vendors

	wanted full vendors/exports || wanted full vendors/missing || return 0
	configure_braid
	quietly make -C "$build" -j"$(nproc)" "$program" || die "the build failed"
	host_case full missing on_simulation "$build/$program" missing
	if ! need_gpu_headers; then
		skip_case full exports "the vendors' headers need micromamba"
		return
	fi
	mkdir -p "$dir"
	for pair in cuda:cuda rocr:hsa-runtime64 ze:ze_loader; do
		quietly gcc -shared -fPIC -Wall -Wextra -Wmissing-prototypes -Werror "${gpu_includes[@]}" \
			-o "$dir/lib${pair#*:}.so.1" "$root/prov/braid/test/vendors/${pair%:*}.c" ||
			die "cannot build the stand-in for ${pair%:*}"
	done
	LD_LIBRARY_PATH=$dir host_case full exports on_simulation "$build/$program" '[!m]*'
}
