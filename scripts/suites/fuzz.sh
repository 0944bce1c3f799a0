# shellcheck shell=bash
# The fuzz suite: each libFuzzer target, for $BRAID_FUZZ_SECONDS.
# shellcheck disable=SC2154

# The corpus, and any input that fails, stay in $build/fuzz/corpus.
fuzz_one() {
	local program=prov/braid/test/fuzz/$1 corpus=$build/fuzz/corpus/$1

	mkdir -p "$corpus" && make -C "$build/fuzz" -j"$(nproc)" "$program" &&
		IPATH_NO_BACKTRACE=1 "$build/fuzz/$program" -artifact_prefix="$corpus-" \
			-max_total_time="${BRAID_FUZZ_SECONDS:-60}" -timeout=60 "$corpus"
}

suite_fuzz() {
	local source name

	for source in "$root"/prov/braid/test/fuzz/*.c; do
		name=$(basename "$source" .c)
		wanted full "fuzz/$name" || continue
		need_packages clang libclang-rt-dev
		configure_variant fuzz CC=clang \
			CFLAGS="-g -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
		say "fuzz: $name"
		host_case full "$name" fuzz_one "$name"
	done
}
