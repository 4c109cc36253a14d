# Part of the first boot: what this kernel makes of the whole ruleset.

check 'a spec with every kind of resource converges' <<'END'
	gwagent apply -f /vmtest/full.yaml --wait
	dhcp web -4
	eventually holds web "$(status '.reservations[] | select(.name == "web") | .effective_ip')/24"
	status .converged
	warns_of CONNTRACK_TABLE_SMALL
END

check 'the address pool, static NAT and firewall rules treat packets as the spec says' <<'END'
	prints 'outside sees 203.0.113.11' call db $stranger:80
	eventually prints 'outside sees 203.0.113.13' call web $stranger:80
	prints "web sees $stranger" call outside 203.0.113.13:443
	fails call outside "203.0.113.10:2023,bind=$stranger"
	db_is_reachable
	serve outside TCP4-LISTEN:25
	prints 'Connection refused' call db $stranger:25
END

check 'over IPv6, a host takes its reservation, goes out masqueraded and is reached by a forward' <<'END'
	edit '.firewall = {} | .forwards += [{name: "v6", public_ip: "2001:db8::10", public_port: "2026", reservation: "db"}]'
	dhcp db -6
	eventually holds db fd77::20/
	serve outside TCP6-LISTEN:86
	eventually prints 'sees [2001:0db8:0000:0000:0000:0000:0000:0010]' call db '[2001:db8::1]:86'
	serve db TCP6-LISTEN:2026
	eventually prints 'db sees [2001:0db8:0000:0000:0000:0000:0000:0001]' call outside '[2001:db8::10]:2026'
END

check 'a forward admits only its sources' <<'END'
	edit '.forwards += [{name: "private", protocol: "tcp", public_port: "2030-2032", reservation: "db", private_port: "22",
		sources: ["198.51.100.0/29", "192.0.2.0/24", "198.18.0.1"]}]'
	fails call outside "203.0.113.10:2030,bind=$stranger"
	prints "db sees $office" call outside "203.0.113.10:2031,bind=$office"
	prints "db sees $office" call outside "203.0.113.10:2032,bind=$office"
END

check 'a rule with hundreds of addresses and ports matches just those' <<'END'
	serve outside TCP4-LISTEN:1600
	serve outside TCP4-LISTEN:1601
	edit '.firewall_rules += [{name: "long", direction: "egress", action: "reject", protocol: "both",
		sources: ([range(22; 60; 2) | "10.77.0.\(.)"] + ["reservation:db"]),
		destinations: ([range(200) | "198.18.\(.).0/25", "2001:db8:\(. + 1)::/64"] + ["203.0.113.1"]),
		ports: [range(1000; 3400; 2) | tostring]}]'
	prints 'Connection refused' call db $stranger:1600
	prints 'outside sees' call db $stranger:1601
	prints 'outside sees' call db $office:1600
END

check 'the counters of forwards, rules and drops count' <<'END'
	eventually status '.forwards[] | select(.name == "private") | .connections == "2"'
	status '.firewall_rules[] | select(.name == "long") | .hits == "1"'
	status '.drops[] | select(.cause == "SOURCE_NOT_LISTED") | .packets != "0"'
	status '.conntrack.flows != "0"'
END

check 'a live UDP flow follows its forward to another host' <<'END'
	edit '.forwards += [{name: "media", protocol: "udp", public_port: "7000", reservation: "db"}]'
	on db socat -u UDP4-RECV:7000 - >db.udp &
	on web socat -u UDP4-RECV:7000 - >web.udp &
	stream $office &
	grows db.udp $office
	edit '(.forwards[] | select(.name == "media")).reservation = "web"'
	grows web.udp $office
END

check 'a new rule cuts a live flow, and spares its neighbour' <<'END'
	stream $stranger &
	grows web.udp $stranger
	edit '.firewall_rules += [{name: "cut", direction: "ingress", action: "drop", sources: ["203.0.113.1"], protocol: "udp"}]'
	grows web.udp $office # what was on its way has now arrived
	arrived=$(count web.udp $stranger)
	grows web.udp $office
	[ "$(count web.udp $stranger)" = "$arrived" ]
	eventually status '.drops[] | select(.cause == "FLOW_CUT") | .packets != "0"'
	end_streams
END

check 'a second pool address and a forward on a static NAT come and go, and the table is not replaced' <<'END'
	gwagent get >before.yaml
	edit '.networks[0].nat |= (.addresses += ["203.0.113.12"] | del(.draining))
		| .forwards += [{name: "inside-static", public_ip: "203.0.113.13", public_port: "2040", reservation: "db", private_port: "22"}]'
	prints 'outside sees' call db $stranger:80
	prints "db sees $stranger" call outside 203.0.113.13:2040
	gwagent apply -f before.yaml --timeout 150s
	prints 'outside sees 203.0.113.11' call db $stranger:80
	status '.drops[] | select(.cause == "SOURCE_NOT_LISTED") | .packets != "0"'
END

check 'only its router may send from a routed subnet, and nat.exempt keeps the source' <<'END'
	edit '.networks[0] |= (.routed_subnets = [{subnet: "10.244.0.0/24", reservation: "db"}] | .nat.exempt = ["198.51.100.7"])'
	prints 'via 10.77.0.20' ip route show 10.244.0.0/24
	ip -n db address add 10.244.0.7/32 dev lo
	ip -n web address add 10.244.0.8/32 dev lo
	prints 'outside sees 203.0.113.11' call db $stranger:80,bind=10.244.0.7
	fails call web $stranger:80,bind=10.244.0.8
	ip -n outside route add 10.244.0.0/24 via 203.0.113.10
	prints 'outside sees 10.244.0.7' call db $office:80,bind=10.244.0.7
END

check 'rules by name judge egress, ingress and flows to the gateway' <<'END'
	socat TCP4-LISTEN:2222,fork,reuseaddr SYSTEM:'echo the gateway answers' &
	eventually prints 'the gateway answers' call db 10.77.0.1:2222
	edit '.firewall_rules += [
		{name: "db-stays", direction: "egress", action: "reject", protocol: "tcp", ports: ["1601"], sources: ["reservation:db"]},
		{name: "to-db", direction: "ingress", action: "reject", protocol: "tcp", ports: ["2031"], destinations: ["reservation:db"]},
		{name: "not-db", direction: "local", action: "reject", protocol: "tcp", ports: ["2222"], sources: ["reservation:db"]}]'
	prints 'Connection refused' call db $stranger:1601
	prints 'outside sees' call web $stranger:1601
	prints 'Connection refused' call outside "203.0.113.10:2031,bind=$office"
	db_is_reachable
	prints 'Connection refused' call db 10.77.0.1:2222
	prints 'the gateway answers' call web 10.77.0.1:2222
END

check 'flows and drops are logged, and a backup is made, within the sandbox' <<'END'
	edit '.flow_log = {translations: true, drops: true} | .firewall_rules[0].log = true'
	db_is_reachable
	prints 'Connection refused' call db $stranger:1601
	for resource in 'forwards[db-ssh]' 'firewall_rules[office-ssh]' 'firewall_rules[db-stays]'; do
		eventually prints "\"resource\":\"$resource\"" cat /var/log/gwagent/flows.log
	done
	gwagent top --json
	gwagent backup backup.tar
	prints leases.db tar -tf backup.tar
END

check 'what nft lists, it can load again' <<'END'
	{ echo 'flush ruleset'; nft list ruleset; } >saved.nft
	nft --check --file saved.nft
END

check 'the whole ruleset reads back as written: no repairs, and passes stop' <<'END'
	reads_back
END
