# A whole site: three networks, pods behind a node, a tunnel and a corporate resolver.
# It came from dnsmasq's files and some iptables rules, as docs/migration.md describes.
uplink:
  interface: wan0

networks:
  - name: app
    interface: lan0
    subnet: 10.77.0.0/24
    domain: site.internal
    dns: {sees: ["*"]}
    routed_subnets:
      - {subnet: 10.244.0.0/24, reservation: node}
    dhcp:
      pool: 10.77.0.100-10.77.0.199
      lease_time: 12h
      renew_time: 30s
      dns_search: [site.internal, data.internal]
      ntp_servers: [10.77.0.20]
      push_hostname: true
      ignore: ["02:77:00:00:01:66"]
      routes:
        - {destination: 10.244.0.0/24, via: 10.77.0.30}
      boot:
        server: 10.77.0.20
        file: undionly.kpxe
        uefi_file: snponly.efi
        ipxe_file: http://www.site.internal/menu.ipxe

  - name: data
    interface: lan1
    subnet: 10.78.0.0/24
    domain: data.internal
    dns: {sees: ["*"]}
    dhcp:
      dynamic: false
      lease_time: 12h
      renew_time: 30s
      dns_search: [site.internal, data.internal]
      ntp_servers: [10.77.0.20]
      push_hostname: true
      ignore: ["02:77:00:00:01:66"]
      mtu: 1400

  - name: office
    interface: lan2
    subnet: 10.79.0.0/24
    domain: site.internal
    dns: {sees: ["*"]}
    dhcp:
      pool: 10.79.0.100-10.79.0.199
      lease_time: 12h
      renew_time: 30s
      dns_search: [site.internal, data.internal]
      ntp_servers: [10.77.0.20]
      push_hostname: true
      ignore: ["02:77:00:00:01:66"]
      options:
        - {code: 252, text: "http://www.site.internal/proxy.pac"}

  - name: tun0   # the VPN gives its users their addresses
    interface: tun0
    subnet: 10.99.0.0/24
    domain: site.internal
    dns: {sees: ["*"]}
    dhcp: {enabled: false}

reservations:
  - {name: web, mac: "02:77:00:00:01:01", ip: 10.77.0.20}
  - {name: node, mac: "02:77:00:00:01:02", ip: 10.77.0.30}
  - {name: worker, mac: "02:77:00:00:01:03", ip: 10.77.0.179}
  - {name: db, mac: "02:77:00:00:01:04", ip: 10.78.0.20}
  - {name: backup, mac: "02:77:00:00:01:05", ip: 10.78.0.30}
  - name: phone
    mac: "02:77:00:00:01:06"
    ip: 10.79.0.20
    options:
      - {code: 66, text: phones.corp.example}
  - {name: laptop, mac: "02:77:00:00:01:07", ip: 10.79.0.183}
  - {name: kiosk, mac: "02:77:00:00:01:08", ip: 10.79.0.184}

forwards:
  - {name: https, public_port: 443, reservation: web}

firewall_rules:
  - {name: backup-stays-in, direction: egress, action: drop, sources: ["reservation:backup"]}
  - {name: app-to-db, direction: internal, protocol: tcp, ports: [5432], sources: ["network:app"], destinations: ["reservation:db"]}
  - {name: office-to-web, direction: internal, protocol: tcp, ports: [443], sources: ["network:office"], destinations: ["reservation:web"]}
  - {name: vpn-to-app, direction: internal, sources: ["network:tun0"], destinations: ["network:app"]}
  - {name: ssh, direction: local, protocol: tcp, ports: [22], sources: ["network:office"]}

firewall:
  default_local: drop

dns:
  upstreams: [198.51.100.53]
  cache_size: 2000
  zones:
    - {domain: corp.example, upstreams: [198.51.100.7]}
    - {domain: 16.172.in-addr.arpa, upstreams: [198.51.100.7]}

dns_records:
  - {name: www.site.internal, host: www.site.internal, type: CNAME, values: [web.site.internal]}
  - {name: srv._postgresql._tcp.data.internal, host: _postgresql._tcp.data.internal, type: SRV, values: [0 0 5432 db.data.internal]}
  - {name: mx.site.internal, host: site.internal, type: MX, values: [10 mail.corp.example]}
  - {name: txt.site.internal, host: site.internal, type: TXT, values: [v=spf1 mx -all]}
  - {name: vault.corp.example, host: vault.corp.example, type: A, values: [10.78.0.5]}
  - {name: ptr.vault.corp.example, host: 5.0.78.10.in-addr.arpa, type: PTR, values: [vault.corp.example]}
  - {name: sql.data.internal, host: sql.data.internal, type: A, reservation: db}
  - {name: printer.site.internal, host: printer.site.internal, type: A, values: [10.79.0.9]}
  - {name: ptr.printer.site.internal, host: 9.0.79.10.in-addr.arpa, type: PTR, values: [printer.site.internal]}
  - {name: apps.site.internal, host: apps.site.internal, type: A, reservation: node}
  - {name: any.apps.site.internal, host: "*.apps.site.internal", type: A, reservation: node}
