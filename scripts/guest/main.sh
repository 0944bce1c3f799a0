# shellcheck shell=bash
# Process 1 of a guest: finishes the boot, runs the job's command and leaves
# its output and status in /run/braid. The job sets the variables used here.
# shellcheck disable=SC2154

out=/run/braid/$BRAID_HOST
export BRAID_SYNC=/run/braid/sync PATH=$root/scripts/guest/bin:$PATH

set_up_files() {
	local i

	mkdir -p /dev/shm /dev/pts /lib/modules
	mount -t tmpfs shm /dev/shm
	mount -t devpts pts /dev/pts
	mount --bind "$kernel/lib/modules" /lib/modules
	ln -s /proc/self/fd /dev/fd
	ln -s fd/0 /dev/stdin
	ln -s fd/1 /dev/stdout
	ln -s fd/2 /dev/stderr
	rm -f /etc/hosts /etc/resolv.conf
	printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >/etc/hosts
	if [[ $BRAID_TOPOLOGY == *wire ]]; then
		printf '%s\n' '192.0.2.1 guest0' '192.0.2.2 guest1' >>/etc/hosts
	else
		echo '127.0.1.1 guest0' >>/etc/hosts
	fi
	echo "guest$BRAID_HOST" >/proc/sys/kernel/hostname
	# libfabric reads all of this at every start: a second, under emulation.
	mount --bind /dev/null /proc/kallsyms
	mount --bind /tmp /tmp
	mount -o remount,bind,ro /
	for i in "${!shares[@]}"; do
		mount -t 9p -o trans=virtio,msize=512000 "share$i" "${shares[i]}"
	done
}

# kill_all_but PID...: a process left behind would hold the output open.
kill_all_but() {
	local dir

	for dir in /proc/[0-9]*; do
		[[ " 1 $* " == *" ${dir#/proc/} "* || ! -e $dir/exe ]] ||
			kill -KILL "${dir#/proc/}" 2>/dev/null
	done
}

run_command() {
	local status copiers=()

	mkfifo /dev/job-out /dev/job-err
	cat /dev/job-out >>"$out/stdout" &
	copiers+=($!)
	cat /dev/job-err >>"$out/stderr" &
	copiers+=($!)
	# Soft-RoCE moves its packets in kernel threads, which would otherwise wait
	# out the time slice of a program that polls for them.
	(cd "$directory" && exec chrt --idle 0 setsid -w "${command[@]}") \
		</dev/null >/dev/job-out 2>/dev/job-err
	status=$?
	kill_all_but "${copiers[@]}"
	wait "${copiers[@]}"
	echo "$status" >"$out/status.new"
	mv "$out/status.new" "$out/status"
}

# shellcheck source=scripts/guest/topology.sh
. "$root/scripts/guest/topology.sh"
set -e
ulimit -l unlimited
ulimit -n 65536
set_up_files
modprobe -a crc32_generic rdma_rxe rdma_ucm ib_uverbs
ip link set lo up
"topology_$BRAID_TOPOLOGY"
barrier boot
touch "$out/started"
set +e
run_command
# The host ends the guest; until then it still acknowledges its peer's packets.
exec sleep infinity
