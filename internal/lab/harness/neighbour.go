package harness

import (
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Neighbour is the honest host A, whose service a Guest must not disturb.
type Neighbour struct{ *Script }

// Neighbour applies a dual-stack spec with some more parts, and gives A its leases. The
// gateway's upstream never answers for slow.example, and gives any other name the peer's address.
func (gw *Gateway) Neighbour(parts ...proto.Message) Neighbour {
	t := gw.T
	t.Helper()
	upstream := netip.AddrPortFrom(lab.Resolver, 5353).String()
	socket, err := gw.Lab.Outside.ListenPacket("udp", upstream)
	Check(t, err)
	t.Cleanup(func() { socket.Close() })
	go dns.ActivateAndServe(nil, socket, dns.HandlerFunc(answerUnlessSlow)) //nolint:errcheck // It ends when its socket closes.
	Serve(t, gw.Lab.Outside.Namespace, "peer", TCP, ":443")

	gw.Apply(append(parts, Masqueraded, SSHToDB, &pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20", Ipv6: "fd77::20"},
		&pb.Spec{Dns: &pb.Dns{Upstreams: []string{upstream}}}, FromYAML("nat: {timeouts: {tcp_time_wait: 1s}}"))...)
	a := gw.Host(MacA).Script()
	a.Lease()
	a.Lease6("fd77::20")
	a.At("10.77.0.20").At("fd77::20").Serve("A", TCP, ":22")
	return Neighbour{a}
}

func answerUnlessSlow(w dns.ResponseWriter, query *dns.Msg) {
	name := query.Question[0].Name
	if name == "slow.example." {
		return
	}
	reply := new(dns.Msg).SetReply(query)
	reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: lab.Peer.AsSlice()}}
	_ = w.WriteMsg(reply) // the asker notices
}

// IsServed asserts that the host renews in both families, resolves names, and connects to the outside.
func (n Neighbour) IsServed() {
	n.T.Helper()
	n.Forget()
	n.Acked(lab.Renew(IP("10.77.0.20"), GatewayIP))
	Mentions(n.T, n.Exchange6(Message6(Rebind, "fd77::20")).Summary(), "fd77::20")
	Equal(n.T, "a local name", n.resolvePatiently("db.priv."), "10.77.0.20")
	Equal(n.T, "a name outside", n.resolvePatiently("example.org."), lab.Peer.String())
	Equal(n.T, "a name over TCP", n.LookUp(TCP, GatewayIP, "example.org", dns.TypeA), []string{lab.Peer.String()})
	Equal(n.T, "who answers over IPv4", n.Call(TCP, "198.51.100.7:443").Name, "peer")
	Equal(n.T, "who answers over IPv6", n.Call(TCP, Peer6+":443").Name, "peer")
}

// resolvePatiently asks again after silence, as a resolver does: the lab's own links lose packets in a flood. An error code is final.
func (n Neighbour) resolvePatiently(name string) (answer string) {
	n.T.Helper()
	Eventually(n.T, "the gateway answers", func() bool {
		conn, err := n.Dial(Patiently(n.T), "udp", "10.77.0.1:53")
		Check(n.T, err)
		defer conn.Close()
		reply, _, err := (&dns.Client{Timeout: time.Second}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
		if err != nil {
			return false
		}
		answer = dns.RcodeToString[reply.Rcode]
		if len(reply.Answer) > 0 {
			answer = dns.Field(reply.Answer[0], 1)
		}
		return true
	})
	return answer
}
