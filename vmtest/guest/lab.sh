# The network around the gateway. The VM itself is the gateway; the rest are its namespaces.
#
#   outside ------------ wan0   gateway   lan0 (VLAN 77 on trunk0) --- switch --- db, web, crowd
#   203.0.113.1, 2001:db8::1    203.0.113.10     lan1 --- (the network "vault", with no hosts)
#   198.51.100.7, the office    2001:db8::10

db_mac=02:77:00:00:00:0a web_mac=02:77:00:00:00:0b
office=198.51.100.7 stranger=203.0.113.1

on() { ip netns exec "$@"; }

# configure_networkd has systemd-networkd make the gateway's links at every boot.
# Like a cloud image, it would run DHCP on the private ones.
configure_networkd() (
	cd /etc/systemd/network
	printf '%s\n' '[NetDev]' Name=wan0 Kind=veth '[Peer]' Name=outside0 >wan0.netdev
	printf '%s\n' '[NetDev]' Name=trunk0 Kind=veth '[Peer]' Name=switch0 >trunk0.netdev
	printf '%s\n' '[NetDev]' Name=lan0 Kind=vlan '[VLAN]' Id=77 >lan0.netdev
	printf '%s\n' '[NetDev]' Name=lan1 Kind=veth MACAddress=02:77:00:00:01:01 '[Peer]' Name=vault0 >lan1.netdev
	printf '%s\n' '[Match]' Name=trunk0 '[Network]' VLAN=lan0 ConfigureWithoutCarrier=yes >10-trunk.network
	printf '%s\n' '[Match]' Name=wan0 '[Network]' Address=203.0.113.10/24 Gateway=203.0.113.1 >10-uplink.network
	[ ! -d /proc/sys/net/ipv6 ] || printf '%s\n' Address=2001:db8::10/64 Gateway=2001:db8::1 >>10-uplink.network
	printf '%s\n' '[Match]' 'Name=lan*' '[Network]' DHCP=yes >90-cloud.network

	# The step that docs/install.md asks for.
	cp /usr/share/gwagent/05-gwagent-private.network .
	install -D -m 0644 -t 10-uplink.network.d /usr/share/gwagent/gwagent-uplink.conf

	echo 'nameserver 198.51.100.53' >/etc/resolv.conf
	systemctl restart systemd-networkd
)

# plug_in makes everything at the far ends of those links.
plug_in() {
	eventually ip link show lan0
	eventually ip link set vault0 up
	eventually ip link show outside0
	for ns in outside switch db web crowd; do
		ip netns add $ns
		ip -n $ns link set lo up
	done

	ip link set outside0 netns outside up
	ip -n outside address add $stranger/24 dev outside0
	ip -n outside address add $office/32 dev outside0
	[ ! -d /proc/sys/net/ipv6 ] || ip -n outside address add 2001:db8::1/64 dev outside0 nodad

	ip link set switch0 netns switch up
	ip -n switch link add link switch0 name vlan77 up type vlan id 77
	ip -n switch link add link vlan77 name eth0 address $db_mac netns db up type macvlan mode bridge
	ip -n switch link add link vlan77 name eth0 address $web_mac netns web up type macvlan mode bridge
	ip -n switch link add link vlan77 name eth0 netns crowd up type macvlan mode bridge

	# Hosts share the gateway's /etc, so they must not write a resolver there.
	echo 'make_resolv_conf() { :; }' >/etc/dhcp/dhclient-enter-hooks.d/no-resolver
	serve outside TCP4-LISTEN:80
	serve db TCP4-LISTEN:22
	serve web TCP4-LISTEN:443
	eventually prints 203.0.113.1 ip route show default
}

# serve HOST LISTENER answers each connection with "HOST sees PEER".
serve() {
	on "$1" socat -t 30 "$2,fork,reuseaddr" SYSTEM:"echo $1 sees \$SOCAT_PEERADDR" &
	eventually prints ":${2#*:}" on "$1" ss -Hltn
}

# call HOST ADDRESS[,OPTION...] prints the server's answer.
call() { on "$1" socat -T 30 -u "TCP:$2,connect-timeout=5" -; }

# dhcp HOST -4|-6 leaves a stock dhclient running.
dhcp() { on "$1" dhclient "$2" -nw -lf "/run/$1$2.leases" -pf "/run/$1$2.pid" eth0; }

holds() { prints " $2" ip -n "$1" -brief address show eth0; }

# stream SOURCE sends one UDP flow to the public port 7000, until end_streams. Each datagram is its source address.
stream() {
	set +x
	for _ in $(seq 3000); do
		[ ! -e streams-ended ] || break
		echo "$1"
		sleep 0.5
	done | on outside socat -u - "UDP-SENDTO:203.0.113.10:7000,bind=$1"
}

end_streams() { : >streams-ended; }

# lease_to_crowd takes one lease after another, each for a new MAC, and reports every ACK to vmtest/run.
lease_to_crowd() {
	printf '%s\n' '#!/bin/sh' '[ "$1" != bound ] || echo "ACK $MAC $ip" | tee /dev/ttyS1 >>/run/acked' >/tmp/on-lease
	chmod +x /tmp/on-lease
	for n in $(seq 10 99); do
		export MAC=02:77:00:00:02:$n
		ip -n crowd link set eth0 address "$MAC"
		on crowd busybox udhcpc -f -q -n -t 20 -i eth0 -s /tmp/on-lease
	done
}
