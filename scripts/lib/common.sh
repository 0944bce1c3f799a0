# shellcheck shell=bash
# Paths, messages and the package installer that every script uses.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
build=$(realpath -m "${BRAID_BUILD:-$root/build}")
cache=$(realpath -m "${XDG_CACHE_HOME:-$HOME/.cache}/braid")
PATH=$PATH:/usr/sbin:/sbin
export BRAID_BUILD=$build

say() {
	printf '== %s\n' "$*" >&2
}

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit "${die_status:-1}"
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
	local output status=0

	output=$("$@" 2>&1) || status=$?
	((status == 0)) || tail -n 60 <<<"$output" >&2
	return "$status"
}

# One unreachable third-party source fails the update but harms nothing.
apt_refresh() {
	quietly as_root apt-get update -q || say "using the package lists at hand"
}

# need_packages NAME...: installs the Debian packages that are missing.
need_packages() {
	local name missing=()

	if ! command -v dpkg-query >/dev/null; then
		say "no dpkg here; assuming the equivalents of: $*"
		return
	fi
	for name; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>&1) == installed* ]] ||
			missing+=("$name")
	done
	((${#missing[@]})) || return 0
	say "installing ${missing[*]}"
	apt_refresh
	quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy \
		-o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" ||
		die "cannot install ${missing[*]}"
}

# cached NAME FUNCTION: has FUNCTION fill $cache/NAME, its working directory,
# unless that was done before. FUNCTION must check its own steps, because a
# caller that tests the result turns errexit off.
cached() (
	local dir=$cache/$1

	[[ ! -e $dir/.complete ]] || return 0
	mkdir -p "$cache" && exec 9>"$dir.lock" && flock 9 || return
	[[ ! -e $dir/.complete ]] || return 0
	rm -rf "$dir" && mkdir "$dir" && cd "$dir" && "$2" && touch "$dir/.complete"
)
