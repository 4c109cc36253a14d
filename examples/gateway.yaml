# A gateway with one private network, and a port forwarded to one of its hosts.
# Put in your own links and MAC, then: gwagent apply -f gateway.yaml --wait
uplink:
  interface: wan0
networks:
  - name: app
    interface: lan0
    subnet: 10.77.0.0/24
    dhcp:
      pool: 10.77.0.100-10.77.0.199
      relays: [none]   # no host may ask in another's name
    nat:
      max_connections_per_host: 4096   # nor fill the conntrack table
reservations:
  - name: db
    mac: 02:77:00:00:00:0a
    ip: 10.77.0.20
forwards:
  - name: db-ssh
    protocol: tcp
    public_port: 2023
    reservation: db
    private_port: 22
