# shellcheck shell=bash
# Provides other people's software in the cache: libfabric 2.1 and its
# fabtests from Debian's source package, and packages from conda-forge.
# shellcheck disable=SC2154 # common.sh sets the paths

upstream=$cache/libfabric-2.1.0
upstream_sha256=1a66369772d5bb151737214af1c478993e969cf298e8f9ed369e7a2ab8d8c6df
conda=$cache/conda-libfabric-2.6.0

# The mirror from which this machine's apt takes Debian's main archive.
debian_mirror() {
	# shellcheck disable=SC2016 # apt expands the field
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Uses package lists of its own, so the machine's apt never sees the source.
download_upstream() {
	local mirror apt=(apt-get -q -o "Dir::Etc::SourceList=$PWD/sources.list"
		-o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
		-o "Dir::Cache=$PWD/lists" -o "APT::Sandbox::User=$(id -un)")

	say "downloading libfabric 2.1.0"
	mirror=$(debian_mirror)
	[[ $mirror ]] || { apt_refresh && mirror=$(debian_mirror); }
	[[ $mirror ]] && mkdir -p lists/partial || return
	echo "deb-src $mirror trixie main" >sources.list
	quietly "${apt[@]}" update &&
		quietly "${apt[@]}" source --download-only --tar-only libfabric
	rm -rf lists
	[[ -s libfabric_2.1.0.orig.tar.xz ]]
}

# configure_and_install DIR OPTION...
configure_and_install() (
	cd "$1" || return
	[[ -x configure ]] || ./autogen.sh || return
	./configure --prefix="$upstream" --disable-static \
		--disable-dependency-tracking CFLAGS=-O1 "${@:2}" &&
		make -j"$(nproc)" install
)

build_upstream() {
	local tarball=$upstream-source/libfabric_2.1.0.orig.tar.xz

	say "building libfabric 2.1.0 and fabtests"
	sha256sum --quiet -c <<<"$upstream_sha256  $tarball" && mkdir src &&
		tar -xf "$tarball" -C src --strip-components 1 || return
	quietly configure_and_install src --enable-only --enable-verbs \
		--enable-rxm --enable-rxd &&
		quietly configure_and_install src/fabtests --with-libfabric="$upstream" \
			LDFLAGS="-Wl,-rpath,$upstream/lib" &&
		rm -rf src
}

# Returns 77 if the source cannot be downloaded; a failed build is fatal.
need_upstream() {
	cached "${upstream##*/}-source" download_upstream || return 77
	cached "${upstream##*/}" build_upstream || die "cannot build libfabric 2.1.0"
}

install_conda() {
	say "installing ${packages[*]} from conda-forge"
	quietly micromamba create -qy -p "$PWD/env" --override-channels \
		-c conda-forge "${packages[@]}"
}

# need_conda_env DIR PACKAGE...: provides DIR/env, in the cache. Returns 77 if
# micromamba or the packages are not to be had.
need_conda_env() {
	local packages=("${@:2}")

	command -v micromamba >/dev/null && cached "${1##*/}" install_conda || return 77
}

need_conda() {
	need_conda_env "$conda" libfabric=2.6.0 mpich=5
}

# Sets gpu_includes to the flags that find CUDA's, ROCr's and Level Zero's headers.
need_gpu_headers() {
	local dir=$cache/conda-gpu-headers

	need_packages libze-dev
	need_conda_env "$dir" --no-deps cuda-cudart-dev_linux-64 rocr-runtime || return
	# shellcheck disable=SC2034
	gpu_includes=(-isystem "$dir/env/include" -isystem "$dir/env/targets/x86_64-linux/include")
}
