# shellcheck shell=bash
# The mpi suite: builds fabtests-ext/mpi for each MPI that a case names, and
# provides whatever else the case runs.
# shellcheck disable=SC2154

declare -A mpi_built=()

# build_mpi_check STACK COMPILER...
build_mpi_check() {
	[[ ! ${mpi_built[$1]-} ]] || return 0
	mkdir -p "$build/mpi"
	quietly "${@:2}" -std=gnu11 -O2 -g -pthread -Wall -Wextra -Werror \
		-o "$build/mpi/check-$1" "$root"/fabtests-ext/mpi/*.c ||
		die "cannot build the MPI test for $1"
	mpi_built[$1]=1
}

# Some images tell dpkg to leave out /usr/share/doc, so unpack the package.
unpack_hpcc_input() {
	quietly apt-get download hpcc && dpkg -x ./*.deb . &&
		cp usr/share/doc/hpcc/examples/_hpccinf.txt input
}

# Has the arguments of add_case.
add_mpi_case() {
	local command=$4

	wanted "$1" "$suite/$3" || return 0
	case $command in
	*"mpi-job mpich"*)
		need_conda || { skip_case "$1" "$3" "needs micromamba and conda-forge's MPICH" && return; }
		export BRAID_MPICH=$conda/env
		build_mpi_check mpich env MPICH_CC=gcc "$BRAID_MPICH/bin/mpicc" -Wl,-rpath,"$BRAID_MPICH/lib"
		;;
	*"mpi-job openmpi5"*)
		need_conda_env "$cache/conda-openmpi-5" libfabric=2.6.0 openmpi=5 ||
			{ skip_case "$1" "$3" "needs micromamba and conda-forge's Open MPI" && return; }
		export BRAID_OPENMPI5=$cache/conda-openmpi-5/env
		build_mpi_check openmpi5 env OMPI_CC=gcc "$BRAID_OPENMPI5/bin/mpicc" -Wl,-rpath,"$BRAID_OPENMPI5/lib"
		;;
	*"mpi-job openmpi"*)
		need_packages openmpi-bin libopenmpi-dev
		build_mpi_check openmpi mpicc.openmpi
		;;&
	*" hpcc")
		need_packages hpcc
		cached hpcc unpack_hpcc_input || die "cannot get hpcc's example input"
		export BRAID_HPCC_INPUT=$cache/hpcc/input
		;;
	*fabtest*)
		need_upstream || { skip_case "$1" "$3" "cannot download libfabric's source" && return; }
		command="PATH=${upstream@Q}/bin:\$PATH $command"
		;;
	esac
	add_case "$1" "$2" "$3" "$command"
}

suite_mpi() {
	local PATH=$root/fabtests-ext/mpi:$PATH

	read_cases "$root/fabtests-ext/mpi/cases.txt" add_mpi_case
	run_queued
}
