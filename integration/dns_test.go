package integration

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func question(name string, kind uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
}

// askGateway puts a question to the gateway's DNS server.
func (h *host) askGateway(protocol lab.Protocol, query *dns.Msg) *dns.Msg {
	h.t.Helper()
	conn, err := h.Dial(patiently(h.t), protocol.String(), "10.77.0.1:53")
	check(h.t, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: *patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	check(h.t, err)
	return reply
}

// looksUp asserts a reply's code and data, over UDP and TCP.
func (h *host) looksUp(name string, kind uint16, want string) {
	h.t.Helper()
	for _, protocol := range []lab.Protocol{udp, tcp} {
		reply := h.askGateway(protocol, question(name, kind))
		got := dns.RcodeToString[reply.Rcode]
		for _, record := range reply.Answer {
			got += " " + dns.Field(record, 1)
			equal(h.t, "the TTL", record.Header().Ttl, 5)
		}
		reads(h.t, fmt.Sprint(dns.TypeToString[kind], " ", name, " over ", protocol), got, want)
	}
}

func TestAReservedHostResolvesWhileItIsOff(t *testing.T) {
	b := start(t, reserved("db", macA, "10.77.0.20")).host(macB).at("10.77.0.50")

	b.looksUp("Db.PRIV", dns.TypeA, "NOERROR 10.77.0.20")
	b.looksUp("20.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR db.priv.")
	b.looksUp("dB.Priv", dns.TypeAAAA, "NOERROR")
	b.looksUp("dB.Priv", dns.TypeHTTPS, "NOERROR")
	b.looksUp("nobody.priv", dns.TypeA, "NXDOMAIN")
	b.looksUp("21.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestNamesFollowAMove(t *testing.T) {
	gw := start(t)
	a, b := gw.host(macA).script(), gw.host(macB).at("10.77.0.50")
	a.lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu")))
	b.looksUp("100.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR ubuntu.priv.")

	gw.apply(reserved("db", macA, "10.77.0.20"))
	b.looksUp("db.priv", dns.TypeA, "NOERROR 10.77.0.100")
	b.looksUp("100.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR db.priv.")

	a.lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu")))
	b.looksUp("db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	b.looksUp("ubuntu.priv", dns.TypeA, "NOERROR 10.77.0.20")
	b.looksUp("100.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestHostNamesAreCleanedAndNeverStolen(t *testing.T) {
	gw := start(t, reserved("db", macA, "10.77.0.20"))
	b := gw.host(macB).at("10.77.0.50").script()
	for i, name := range []string{"web_01", "Build Box", "node\x00", "DB", "ubuntu", "ubuntu"} {
		b.lease(asStranger(i), dhcpv4.WithOption(dhcpv4.OptHostName(name)))
	}

	leases, err := gw.api.ListLeases(patiently(t), &pb.ListLeasesRequest{})
	check(t, err)
	var names []string
	for _, lease := range leases.GetLeases() {
		names = append(names, lease.GetHostname())
	}
	equal(t, "the names", names, []string{"web-01", "build-box", "node", "", "ubuntu", ""})
	b.looksUp("build-box.priv", dns.TypeA, "NOERROR 10.77.0.101")
	b.looksUp("db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	b.looksUp("ubuntu.priv", dns.TypeA, "NOERROR 10.77.0.104")
	b.looksUp("103.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestOtherNamesGoToTheGatewaysOwnResolver(t *testing.T) {
	a := start(t).host(macA).at("10.77.0.50")
	equal(t, "the addresses", a.resolve(gatewayIP, "example.com"), []string{"198.51.100.7"})
}

func TestALargeAnswerIsFlaggedWhenCutAndWholeOverTCP(t *testing.T) {
	// Nothing listens at the first upstream.
	gw := start(t, &pb.Spec{Dns: &pb.Dns{Upstreams: []string{"198.51.100.53:5300", "198.51.100.53:5353"}}})
	forty := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		for i := range byte(40) {
			header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.IP{192, 0, 2, i}})
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply) // the asker notices
	})
	packets, err := gw.outside.ListenPacket("udp", "198.51.100.53:5353")
	check(t, err)
	defer packets.Close()
	streams, err := gw.outside.Listen("tcp", "198.51.100.53:5353")
	check(t, err)
	defer streams.Close()
	go dns.ActivateAndServe(nil, packets, forty) //nolint:errcheck // It ends when its socket closes.
	go dns.ActivateAndServe(streams, nil, forty) //nolint:errcheck // So does this.

	a := gw.host(macA).at("10.77.0.50")
	shape := func(reply *dns.Msg) string {
		return fmt.Sprint("cut=", reply.Truncated, " whole=", len(reply.Answer) == 40)
	}
	reads(t, "plain UDP", shape(a.askGateway(udp, question("big.example", dns.TypeA))), "cut=true whole=false")
	reads(t, "EDNS", shape(a.askGateway(udp, question("big.example", dns.TypeA).SetEdns0(1232, false))), "cut=false whole=true")
	reads(t, "TCP", shape(a.askGateway(tcp, question("big.example", dns.TypeA))), "cut=false whole=true")
}

func TestDNSIgnoresTheUplink(t *testing.T) {
	gw := start(t, reserved("db", macB, "10.77.0.20"))
	a, x := gw.host(macA).at("10.77.0.50"), gw.outside
	x.run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	query, err := question("db.priv", dns.TypeA).Pack()
	check(t, err)

	const port = 5000
	for _, to := range []string{"203.0.113.10:53", "10.77.0.1:53"} {
		x.send(tcp, to)
		for _, from := range []netip.Addr{lab.Router, ip("10.77.0.50")} {
			check(t, x.Send(lab.Packet{Protocol: udp, From: netip.AddrPortFrom(from, port), To: netip.MustParseAddrPort(to), Payload: query}))
		}
	}
	a.looksUp("db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	x.neverSaw("an answer", func(f lab.Frame) bool {
		return f.From.Port() == 53 && (f.Protocol == udp || f.Flags&lab.SYN != 0)
	}, a.send(udp, "198.51.100.7:9"))
	equal(t, "answers to the forged source", len(a.seen(func(f lab.Frame) bool { return f.To.Port() == port })), 0)
}

func TestATakenPortStopsOnlyItsOwnService(t *testing.T) {
	t.Parallel()
	works := map[string]func(*host){
		"DNS":  func(a *host) { a.looksUp("db.priv", dns.TypeA, "NOERROR 10.77.0.20") },
		"DHCP": func(a *host) { reads(a.t, "the lease", a.script().lease().Address(), "10.77.0.20") },
	}
	for _, c := range []struct{ port, stopped, other string }{{":53", "DNS", "DHCP"}, {":67", "DHCP", "DNS"}} {
		t.Run(c.stopped, func(t *testing.T) {
			gw := newGateway(t)
			rival, err := gw.lab.Gateway.ListenPacket("udp4", c.port)
			check(t, err)
			defer rival.Close()
			gw.start()
			gw.apply(reserved("db", macA, "10.77.0.20"), sshToDB)
			a := gw.host(macA).at("10.77.0.20")

			network := gw.status().GetNetworks()[0]
			reads(t, "the network", fmt.Sprint(network.GetState(), " ", network.GetReason()), "STATE_FAILED PORT_IN_USE")
			mentions(t, network.GetMessage(), c.stopped, strings.TrimPrefix(c.port, ":"))
			a.receives(gw.outside.send(tcp, "203.0.113.10:2023"))
			works[c.other](a)

			check(t, rival.Close())
			gw.converges()
			works[c.stopped](a)
		})
	}
}
