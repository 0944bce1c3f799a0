# shellcheck shell=bash
# The guest's networks: topology_NAME builds one and exports its addresses.

# address NETDEV IPV4 IPV6
address() {
	ip -batch - <<-END
		link set $1 mtu 4200 up
		address add $2/24 dev $1
		address add $3/64 dev $1 nodad
	END
}

dummy() {
	ip link add "$1" mtu 4200 type dummy
}

# rxe DEVICE NETDEV
rxe() {
	rdma link add "$1" type rxe netdev "$2"
}

topology_none() {
	:
}

topology_one() {
	export BRAID_ADDR=192.0.2.1 BRAID_ADDR6=2001:db8::1
	dummy d0
	address d0 "$BRAID_ADDR" "$BRAID_ADDR6"
	rxe rxe0 d0
}

# scripts/vm builds the module, and names it in the job.
load_siw() {
	modinfo -F depends "${siw_module:?}" | tr , ' ' | xargs modprobe -a
	insmod "$siw_module"
}

topology_siw() {
	export BRAID_ADDR=192.0.2.1 BRAID_ADDR6=2001:db8::1
	load_siw
	dummy d0
	address d0 "$BRAID_ADDR" "$BRAID_ADDR6"
	rdma link add siw0 type siw netdev d0
}

topology_two() {
	topology_one
	export BRAID_ADDR2=198.51.100.1 BRAID_ADDR2_6=2001:db8:1::1
	dummy d1
	address d1 "$BRAID_ADDR2" "$BRAID_ADDR2_6"
	rxe rxe1 d1
}

topology_vlan() {
	local id

	topology_one
	export BRAID_VLAN10=10.0.10.1 BRAID_VLAN20=10.0.20.1
	for id in 10 20; do
		ip link add "d0.$id" link d0 up type vlan id "$id"
		ip address add "10.0.$id.1/24" dev "d0.$id"
	done
}

topology_bond() {
	local i

	export BRAID_ADDR=192.0.2.1 BRAID_ADDR6=2001:db8::1
	modprobe bonding max_bonds=0
	ip link add bond0 mtu 4200 type bond mode active-backup miimon 100
	for i in 0 1; do
		dummy "d$i"
		ip link set "d$i" master bond0
	done
	address bond0 "$BRAID_ADDR" "$BRAID_ADDR6"
	ip link set bond0 type bond active_slave d0
	rxe rxe0 d0
	rxe rxe1 d1
}

plug_in() {
	local self=$((1 + BRAID_HOST)) peer=$((2 - BRAID_HOST))

	export BRAID_ADDR=192.0.2.$self BRAID_ADDR6=2001:db8::$self
	export BRAID_PEER=192.0.2.$peer BRAID_PEER6=2001:db8::$peer
	modprobe virtio_net
	address eth0 "$BRAID_ADDR" "$BRAID_ADDR6"
}

topology_wire() {
	plug_in
	rxe rxe0 eth0
}

topology_siw-wire() {
	load_siw
	plug_in
	rdma link add siw0 type siw netdev eth0
}
