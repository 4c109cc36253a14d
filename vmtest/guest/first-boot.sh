# From installation to the power cut.

check 'the VM runs Linux 6.1 and systemd, with no network card' <<'END'
	[[ $(uname -r) == 6.1.* ]]
	[ "$(cat /proc/1/comm)" = systemd ]
	[ "$(ls /sys/class/net)" = lo ]
	note "Linux $(uname -r), $(systemctl --version | head -n 1)"
END

check 'the .deb installs, and the agent starts' <<'END'
	dpkg -i /vmtest/old/*.deb
	systemctl is-enabled gwagent
	prints 'not configured' gwagent status
END

check 'the agent is not root, and has three capabilities and an exposure of at most 3.0' <<'END'
	pid=$(unit MainPID)
	[ "$(ps -o user= "$pid")" = gwagent ]
	grep -P '^CapEff:\t0+3400$' "/proc/$pid/status"
	grep -P '^CapBnd:\t0+3400$' "/proc/$pid/status"
	grep -P '^Seccomp:\t2$' "/proc/$pid/status"
	systemd-analyze security --threshold=30 gwagent >exposure
	note "$(grep -o 'Overall exposure.*: [0-9.]*' exposure)"
END

check 'the sandbox allows what the manual says' <<'END'
	pid=$(unit MainPID)
	inside() { nsenter --target "$pid" --mount --setuid "$(id -u gwagent)" --setgid "$(id -g gwagent)" "$@"; }
	for writable in /var/lib/gwagent /var/log/gwagent /run/gwagent /tmp /proc/sys/net; do prints rw inside findmnt -no VFS-OPTIONS -T $writable; done
	for closed in /etc /usr /var/lib /proc/sys/kernel; do prints ro, inside findmnt -no VFS-OPTIONS -T $closed; done
	touch /tmp/outside
	for hidden in /tmp/outside /home/. /dev/vda /dev/kmsg /proc/1; do fails inside test -r $hidden; done
	grep -P '^NoNewPrivs:\t1$' "/proc/$pid/status"
	[ "$(unit RestrictAddressFamilies | tr ' ' '\n' | sort | xargs)" = 'AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_UNIX' ]
	for call in mount setuid init_module setpriority; do fails grep -w $call <<<"$(unit SystemCallFilter)"; done
	[ "$(unit RestrictNamespaces) $(unit MemoryDenyWriteExecute) $(unit ProtectKernelModules)" = 'yes yes yes' ]
	fails ldd /usr/bin/gwagent
END

check 'a member of the group gwagent can use the CLI, and others cannot' <<'END'
	as_nobody gwagent gwagent status
	fails as_nobody users gwagent status
END

check 'on a VLAN link, a host takes a dynamic address and goes out masqueraded' <<'END'
	configure_networkd
	plug_in
	prints 'vlan protocol 802.1Q id 77' ip -details link show lan0
	sed '/^reservations:/,$d' /usr/share/gwagent/gateway.yaml | gwagent apply -f - --wait
	dhcp db -4
	eventually holds db 10.77.0.1
	eventually prints 'outside sees 203.0.113.10' call db $stranger:80
END

check 'the example spec moves that host to its reservation, and its forward and name follow' <<'END'
	gwagent apply -f /usr/share/gwagent/gateway.yaml --wait
	eventually holds db 10.77.0.20/24
	eventually db_is_reachable
	prints 10.77.0.20 on db busybox nslookup -type=a db.priv 10.77.0.1
END

. /vmtest/ruleset.sh
. /vmtest/service.sh

check 'hosts are taking leases as the power is cut' <<'END'
	# From here on, only what the agent syncs is sure to be on the disk.
	sync
	edit '.forwards += [{name: "last-write", public_port: "9999", reservation: "db"}]'
	: >acked
	lease_to_crowd &
	eventually has_lines acked ACK 10
END
