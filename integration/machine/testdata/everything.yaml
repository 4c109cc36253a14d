# Sets every field of the spec, and leads to every kind of rule and set in the table.
uplink:
  interface: wan0
  addresses: [203.0.113.11, 203.0.113.12/24, 203.0.113.13, 203.0.113.14, 203.0.113.15, "2001:db8::11"]
networks:
  - name: app
    interface: lan0
    subnet: 10.77.0.0/24
    domain: app.internal
    nat:
      addresses: [203.0.113.10, 203.0.113.11]
      draining: [203.0.113.12]
      sources: [10.77.0.0/25, 10.77.0.128-10.77.0.210]
      max_connections_per_host: 20000
      exempt: [10.200.0.0/16, "fd20:0:1::/48"]
    routed_subnets:
      - {subnet: 10.244.1.0/24, reservation: db}
      - {subnet: "fd77:1::/64", reservation: db}
      - {subnet: 10.245.0.0/16, via: 10.77.0.5}
    dns: {sees: [vault], clients: [10.8.0.0/24]}
    dhcp:
      pool: 10.77.0.100 - 10.77.0.199
      lease_time: 1d
      renew_time: 45s
      rebind_time: 3m
      settle_time: 0s
      probe: false
      dns_servers: [10.77.0.1, "fd77::1"]
      dns_search: [app.internal, example.org]
      routes: [{destination: 10.88.0.0/16, via: 10.77.0.5}]
      mtu: 1400
      ntp_servers: [10.77.0.5, "fd77::5"]
      push_hostname: true
      boot: {server: 10.77.0.5, file: undionly.kpxe, uefi_file: ipxe.efi, ipxe_file: "http://10.77.0.5/menu.ipxe"}
      options: [{code: 66, text: phones.example.org}, {code: 150, ips: [10.77.0.5]}, {code: 43, hex: "01:04:0A:4D:00:05"}]
      ignore: [02-77-00-00-00-EE]
    ipv6: {prefix: "fd77::/64"}
  - name: Vault
    mac: 02-77-FF-00-00-02
    subnet: 10.78.0.0/24
    address: 10.78.0.254
    masquerade: false
    dns: {enabled: false}
    dhcp: {enabled: true, dynamic: false, push_default_route: false, push_dns: false}
    ipv6: {prefix: "2001:db8:78::/64", address: "2001:db8:78::fe", routed: true}
  - {name: absent, interface: absent0, subnet: 10.79.0.0/24}
reservations:
  - {name: db, mac: "02:77:00:00:00:0a", ip: 10.77.0.20, ipv6: "fd77::20"}
  - {name: Web, network: app, mac: 0277.0000.000b}
  - name: asleep
    network: app
    mac: "02:77:00:00:00:0d"
    boot: {server: 10.77.0.6, file: rescue.0, uefi_file: rescue.efi, ipxe_file: rescue.ipxe}
    options: [{code: 66, text: old.example.org}, {code: 150, ips: [10.77.0.6]}, {code: 43, hex: "00"}]
  - {name: safe, network: vault, mac: "02:77:00:00:00:0a", ip: 10.78.0.20}
forwards:
  - {name: ssh, protocol: TCP, public_port: 2023, reservation: db, private_port: 22}
  - {name: ssh6, protocol: tcp, public_ip: "2001:db8::11", public_port: 2023, reservation: db, private_port: 22, sources: ["2001:db8:ffff::/48"]}
  - {name: web, public_ip: 203.0.113.11, public_port: 443, reservation: web, shadow_local: true}
  - {name: media, protocol: udp, public_port: "7000:7002", private_ip: 10.77.0.30, private_port: 8000-8002, sources: [198.51.100.0/24, 192.0.2.7]}
  - {name: funnel, public_port: 7100-7101, private_ip: 10.78.0.20, private_port: 80, sources: [198.51.100.0/24, 192.0.2.7]}
  - {name: no-network, protocol: tcp, public_port: 7200, private_ip: 10.79.0.20}
  - {name: no-address, protocol: tcp, public_ip: 203.0.113.99, public_port: 7200, private_ip: 10.77.0.30}
static_nats:
  - {name: web, public_ip: 203.0.113.13, reservation: web}
  - {name: printer, public_ip: 203.0.113.14, private_ip: 10.77.0.31}
  - {name: no-network, public_ip: 203.0.113.15, private_ip: 10.79.0.21}
firewall_rules:
  - {name: no-smtp, direction: egress, action: reject, protocol: tcp, ports: [25, 465, 587]}
  - {name: forwards, direction: ingress, protocol: both}
  - name: blocklist
    direction: ingress
    action: drop
    priority: 10
    sources: [192.0.2.101, 192.0.2.103, 192.0.2.105, 192.0.2.107, 192.0.2.109, 192.0.2.111, 192.0.2.113,
      192.0.2.115, 192.0.2.117, 192.0.2.119, 192.0.2.121, 192.0.2.123, 192.0.2.128/25, "2001:db8:bad::/48"]
  - {name: https, direction: ingress, protocol: tcp, destinations: [203.0.113.13, "2001:db8:78::/64"], ports: [443]}
  - {name: ping, direction: ingress, protocol: icmp, icmp_type: 8, icmp_code: 0, destinations: [203.0.113.14]}
  - {name: link-local, direction: egress, protocol: udp, destinations: [169.254.77.1], ports: [123]}
  - {name: gre, direction: internal, protocol: 47, sources: [10.77.0.0/24]}
  - {name: app-to-vault, direction: internal, protocol: both, sources: [10.77.0.0/24], ports: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 8200-8201]}
  - {name: no-admin, direction: ingress, action: drop, protocol: tcp, ports: [8443], destinations: [reservation:db, network:vault]}
  - {name: quiet, direction: egress, action: drop, protocol: udp, ports: [69], sources: [reservation:db, reservation:safe]}
  - {name: peers, direction: ingress, sources: [10.200.1.0/24], destinations: [network:app]}
  - {name: sshd, direction: local, protocol: tcp, ports: [22], sources: [network:app], log: true}
firewall: {default_ingress: drop, default_egress: allow, default_local: drop}
dns:
  upstreams: [198.51.100.53, "198.51.100.7:5353"]
  zones: [{domain: corp.example, upstreams: [10.200.0.53]}]
  cache_size: 500
dns_records:
  - {name: sql, host: sql.app.internal, reservation: db, ttl: 1m, networks: [app]}
  - {name: mail, host: app.internal, type: MX, values: [10 web.app.internal]}
nat:
  timeouts: {udp: 45s, icmp: 20s, tcp_established: 20m, tcp_transitory: 50s, tcp_time_wait: 40s}
flow_log: {translations: true, drops: true}
