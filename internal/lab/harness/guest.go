package harness

import (
	"net"
	"net/netip"
	"sync"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/arp"
	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
)

// maxFlood ends a flood that its test has not.
const maxFlood = 20_000_000

// Guest is a hostile machine on the LAN. It has no address, answers nothing and keeps
// no record, but it sends the gateway anything that it likes from its own MAC.
type Guest struct {
	gw      *Gateway
	tap     *lab.Tap
	gateway net.HardwareAddr
}

// Guest adds a Guest to the LAN.
func (gw *Gateway) Guest(mac string) *Guest {
	gw.T.Helper()
	host, err := gw.Lab.AddHost(gw.Lab.LAN, MAC(mac))
	Check(gw.T, err)
	tap, err := host.Tap()
	Check(gw.T, err)
	gw.T.Cleanup(func() { tap.Close() })
	lan0, err := gw.Lab.Gateway.Netlink.LinkByName("lan0")
	Check(gw.T, err)
	return &Guest{gw, tap, lan0.Attrs().HardwareAddr}
}

// Send sends a packet to the gateway's MAC.
func (g *Guest) Send(p lab.Packet) {
	_ = g.tap.Write(g.gateway, p) // a full queue is no news to a guest
}

// SendARP sends an ARP packet to the gateway's MAC.
func (g *Guest) SendARP(operation arp.Operation, sender, target netip.Addr) {
	_ = g.tap.WriteARP(g.gateway, operation, sender, target) // likewise
}

// A Flood is a kind of frame to send over and over. n counts them.
type Flood func(g *Guest, n int)

// Flood sends as fast as it can until stop is called, and for no fewer than least frames. stop returns their number.
func (g *Guest) Flood(flood Flood, least int) (stop func() int) {
	stopped := make(chan struct{})
	var sent int
	var sending sync.WaitGroup
	sending.Go(func() {
		for ; sent < maxFlood; sent++ {
			select {
			case <-stopped:
				if sent >= least {
					return
				}
			default:
			}
			flood(g, sent)
		}
	})
	stop = sync.OnceValue(func() int {
		close(stopped)
		sending.Wait()
		return sent
	})
	g.gw.T.Cleanup(func() { stop() })
	return stop
}

// Floods are all the ways in which a guest can keep the gateway busy. They suit
// a network with the prefix Masqueraded, whose hosts are at .20 and ::20 and above.
var Floods = map[string]Flood{
	"DHCP for itself":        dhcpFlood(func(int) dhcpv4.Modifier { return dhcpv4.WithHwAddr(MAC(MacB)) }),
	"DHCP for a neighbour":   dhcpFlood(func(int) dhcpv4.Modifier { return dhcpv4.WithHwAddr(MAC(MacA)) }),
	"DHCP for invented MACs": dhcpFlood(AsStranger),
	"DHCPv6": func(g *Guest, n int) {
		solicit := Message6(Solicit, anyHost6(n).String()).ToBytes()
		g.Send(lab.Packet{Protocol: UDP, From: anyPort(IP("fe80::b"), n), To: netip.MustParseAddrPort("[ff02::1:2]:547"), Payload: solicit})
	},
	"ARP": func(g *Guest, n int) {
		g.SendARP(arp.OperationRequest, netip.AddrFrom4([4]byte{10, 77 + byte(n%2), 0, 200 + byte(n/2%50)}), GatewayIP)
	},
	"neighbour discovery": func(g *Guest, n int) {
		routerSolicitation := []byte{133, 7: 0}
		from := netip.AddrPortFrom(anyHost6(n), 0)
		g.Send(lab.Packet{Protocol: lab.ICMPv6, From: from, To: netip.MustParseAddrPort("[fe80::1]:0"), Payload: routerSolicitation})
	},
	"DNS for local names":       dnsFlood("db.priv.", anyHost4),
	"DNS for slow names":        dnsFlood("slow.example.", anyHost4),
	"DNS in a neighbour's name": dnsFlood("slow.example.", func(int) netip.Addr { return IP("10.77.0.20") }),
	"DNS connections": func(g *Guest, n int) {
		g.Send(lab.Packet{Protocol: TCP, Flags: lab.SYN, From: anyPort(anyHost4(n), n), To: netip.AddrPortFrom(GatewayIP, 53)})
	},
	"flows to the uplink": func(g *Guest, n int) {
		from := []netip.Addr{IP("10.77.0.20"), anyHost4(n), anyHost6(n)}[n%3]
		to := []netip.Addr{lab.Peer, lab.Peer, lab.Peer6}[n%3]
		g.Send(lab.Packet{Protocol: UDP, From: anyPort(from, n), To: netip.AddrPortFrom(to, 9)})
	},
}

func dhcpFlood(client func(n int) dhcpv4.Modifier) Flood {
	return func(g *Guest, n int) {
		discover := lab.Discover().With(client(n), lab.Requested(anyHost4(n))).ToBytes()
		g.Send(lab.Packet{Protocol: UDP, From: anyPort(anyHost4(n), n), To: netip.AddrPortFrom(GatewayIP, 67), Payload: discover})
	}
}

func dnsFlood(name string, source func(n int) netip.Addr) Flood {
	query, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack() // the name is a valid one
	return func(g *Guest, n int) {
		g.Send(lab.Packet{Protocol: UDP, From: anyPort(source(n), n), To: netip.AddrPortFrom(GatewayIP, 53), Payload: query})
	}
}

// These keep to 50 addresses, since all labs share the machine's neighbour table.

func anyHost4(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, 150 + byte(n%50)}) }

func anyHost6(n int) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfd, 0x77, 13: 1, 15: 150 + byte(n%50)})
}

func anyPort(addr netip.Addr, n int) netip.AddrPort {
	return netip.AddrPortFrom(addr, uint16(1024+n%30_011))
}
