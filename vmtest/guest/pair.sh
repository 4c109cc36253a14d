# A fresh disk, and two agents under the unit's sandbox: a in the VM's own namespace, and b in another.

declare -A units=([a]=gwagent [b]=gwagent-b)

at() { if [ "$1" = a ]; then "${@:2}"; else on "$@"; fi; }
ask() { gwagent "${@:2}" --socket "/run/${units[$1]}/gwagent.sock"; }
pair_status() { local json; json=$(ask "$1" status --json) && jq -er "$2" <<<"$json"; }
is_active() { pair_status "$1" '.pair.role == "ROLE_ACTIVE"'; }
is_in_sync() { pair_status a .pair.in_sync && pair_status b .pair.in_sync; }
find_roles() {
	eventually is_in_sync
	if is_active a; then active=a standby=b; else active=b standby=a; fi
}

# plug MACHINE LINK SWITCH
plug() {
	ip -n switch link add "$1-$2" up master "$3" type veth peer name "$2" netns "${1/#a/1}"
	at "$1" ip link set "$2" up
}

build_pair_lab() {
	for ns in b switch outside db; do
		ip netns add $ns
		ip -n $ns link set lo up
	done
	for switch in wan lan sync; do
		ip -n switch link add $switch up type bridge
		plug a ${switch}0 $switch
		plug b ${switch}0 $switch
	done
	plug outside eth0 wan
	plug db eth0 lan
	ip -n outside address add $stranger/24 dev eth0
	local n=0
	for machine in a b; do
		n=$((n + 1))
		at $machine ip address add 192.0.2.$n/24 dev sync0
		at $machine ip address add 203.0.113.1$n/24 dev wan0
		at $machine ip route add default via $stranger
	done
	echo 'make_resolv_conf() { :; }' >/etc/dhcp/dhclient-enter-hooks.d/no-resolver
}

# in_manual LANGUAGE N prints the nth such block of the manual's page.
in_manual() { awk -v fence='```'"$1" -v n="$2" '/^```/ { on = $0 == fence && ++seen == n; next } on' /vmtest/pair.md; }

check 'two agents that are set up as the manual says become a pair' <<'END'
	dpkg -i /vmtest/new/*.deb
	build_pair_lab
	install -d /etc/gwagent /etc/gwagent-b
	eval "$(in_manual sh 2)"
	install -o gwagent ca.pem /etc/gwagent
	install -o gwagent gateway1.pem /etc/gwagent/cert.pem
	install -o gwagent gateway1.key /etc/gwagent/key.pem
	install -o gwagent ca.pem /etc/gwagent-b
	install -o gwagent gateway2.pem /etc/gwagent-b/cert.pem
	install -o gwagent gateway2.key /etc/gwagent-b/key.pem
	in_manual ini 1 >/etc/default/gwagent
	sed 's|/gwagent/|/gwagent-b/|g; s/192.0.2.2/192.0.2.1/; s/113.12/113.11/
		s|$| --state-dir /var/lib/gwagent-b --socket /run/gwagent-b/gwagent.sock|' /etc/default/gwagent >/etc/default/gwagent-b
	systemctl cat gwagent | sed -E 's/^((EnvironmentFile|[A-Za-z]*Directory)=.*gwagent)$/\1-b/
		s|^User=.*|&\nNetworkNamespacePath=/run/netns/b|' >/etc/systemd/system/gwagent-b.service
	systemctl daemon-reload
	systemctl restart gwagent gwagent-b
	find_roles
	in_manual yaml 1 | ask $standby apply -f - --timeout 150s
	eventually is_in_sync
	for machine in a b; do
		pair_status $machine '[.warnings[].reason | select(. == "PAIR_PROGRAM_FAILED")] == []'
		[ "$(systemctl status ${units[$machine]} | grep -cE '─ *[0-9]+ /usr/sbin/(keepalived|conntrackd)')" = 3 ]
	done
	systemd-analyze security --threshold=30 gwagent >/dev/null
END

check 'a host leases an address, and opens a connection' <<'END'
	dhcp db -4
	eventually holds db 10.77.0.
	on outside socat TCP4-LISTEN:80 PIPE &
	eventually prints :80 on outside ss -Hltn
	: >echoes
	(set +x; for n in $(seq 3000); do echo "line $n"; sleep 0.3; done) | on db socat - TCP:$stranger:80 >echoes &
	grows echoes line
END

check 'the connection outlives a clean stop' <<'END'
	find_roles
	systemctl stop ${units[$active]}
	eventually is_active $standby
	grows echoes line
	systemctl start ${units[$active]}
END

check 'it outlives a frozen agent' <<'END'
	find_roles
	systemctl kill --kill-whom=main --signal=STOP ${units[$active]}
	eventually is_active $standby
	grows echoes line
	fails prints 203.0.113.10 at $active ip address
	systemctl kill --kill-whom=main --signal=CONT ${units[$active]}
END

check 'it outlives the death of a machine, and so does the lease' <<'END'
	find_roles
	systemctl kill --signal=STOP ${units[$active]}
	for link in wan0 lan0 sync0; do ip -n switch link set $active-$link down; done
	eventually is_active $standby
	grows echoes line
	prints 10.77.0. ask $standby leases
END
