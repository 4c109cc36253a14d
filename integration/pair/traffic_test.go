package pair

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// site is a pair under traffic of every kind, in both families, between real clients.
type site struct {
	*Pair
	t       *testing.T
	db, web *Host

	sessions  []net.Conn
	datagrams []datagramFlow
	cutFlow   UDPFlow
	cutAnswer UDPFlow
	lost      map[*Host]func() []string
}

// datagramFlow is a UDP flow, and how its service first saw it.
type datagramFlow struct {
	conn  net.Conn
	first lab.Answer
}

var siteSpec = []proto.Message{Masqueraded, &pb.Dhcp{RenewTime: "2s"}, FromYAML(`
reservations: {name: db, mac: "` + MacA + `", ip: 10.77.0.20, ipv6: "fd77::20"}
forwards:
  - {name: ssh, public_port: 2023, reservation: db, private_port: 22}
  - {name: ssh6, public_ip: "2001:db8::10", public_port: 2023, reservation: db, private_port: 22}
  - {name: doomed, public_port: 5300, reservation: db}`)}

func startSite(t *testing.T) (s *site, active, standby *Member) {
	p := newPair(t)
	active, _ = p.Start(siteSpec...)
	s = &site{Pair: p, t: t, db: p.Host(MacA), web: p.Host(MacB)}
	s.db.StartClient("dhclient", "--dual-stack")
	s.web.StartClient("networkd", "--dual-stack", "[DHCPv4]", "Hostname=web")
	s.db.MovesTo("10.77.0.20")
	s.db.MovesTo("fd77::20")
	s.web.MovesIntoPool("")
	s.lost = map[*Host]func() []string{s.db: s.db.WatchAddresses(), s.web: s.web.WatchAddresses()}

	for _, protocol := range []lab.Protocol{TCP, UDP} {
		s.db.Serve("db", protocol, ":22")
	}
	p.Outside.Serve("peer", TCP, ":80")
	p.Outside.Serve("peer", UDP, "198.51.100.7:80")
	p.Outside.Serve("peer", UDP, Peer6+":80")
	for caller, addresses := range map[*Host][]string{
		p.Outside: {PublicSSH, "[2001:db8::10]:2023"},
		s.web:     {"198.51.100.7:80", Peer6 + ":80", PublicSSH, "[2001:db8::10]:2023"},
	} {
		for _, address := range addresses {
			caller.Reaches(TCP, address)
			session, _ := caller.Connect(TCP, address)
			s.sessions = append(s.sessions, session)
			conn, answer := caller.Connect(UDP, address)
			s.datagrams = append(s.datagrams, datagramFlow{conn, answer})
		}
	}

	// The forward keeps its port, so without its entry, the host's packets would open this flow again.
	s.cutFlow = p.Outside.UDPFlow("198.51.100.7:4000", "203.0.113.10:5300")
	s.cutAnswer = s.db.Answering(s.db.Receives(s.cutFlow.Send()))
	p.Outside.Receives(s.cutAnswer.Send())
	Check(t, active.Lab.Gateway.SetSysctl("net/netfilter/nf_conntrack_udp_timeout", "600"))
	active.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{"doomed"}}})
	s.goesOn()
	active, standby = p.Settles()
	return s, active, standby
}

// goesOn asserts that every flow is as it was.
func (s *site) goesOn() {
	t := s.t
	t.Helper()
	for _, conn := range s.sessions {
		Check(t, conn.SetDeadline(time.Now().Add(*Patience)))
		Echoes(t, conn, 20_000)
	}
	for _, flow := range s.datagrams {
		var answer lab.Answer
		Eventually(t, "the UDP flow to "+flow.conn.RemoteAddr().String()+" is answered", func() bool {
			Check(t, flow.conn.SetDeadline(time.Now().Add(200*time.Millisecond)))
			var err error
			answer, err = lab.Ask(flow.conn)
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				Check(t, err)
			}
			return err == nil
		})
		Reads(t, "the source that the service sees", answer.From, flow.first.From.String())
	}
	inward, outward := s.cutFlow.Send(), s.cutAnswer.Send()
	s.db.ReceivesOnly(s.Outside.ControlToA(), inward)
	s.Outside.ReceivesOnly(s.db.ControlOutward(), outward)
}

// isServed asserts that too, and that the hosts keep their addresses, routes and names.
func (s *site) isServed() {
	t := s.t
	t.Helper()
	s.goesOn()
	s.db.Renews()
	s.db.Renews6()
	Equal(t, "a dynamic host's name", s.db.Resolve(GatewayIP, "web.priv"), s.web.Addresses())
	Equal(t, "a name over IPv6", s.web.LookUp(UDP, IP("fd77::1"), "db.priv", dns.TypeAAAA), []string{"fd77::20"})
	Equal(t, "an outside name", s.web.Resolve(GatewayIP, "example.org"), []string{lab.Peer.String()})
	for h, lost := range s.lost {
		Equal(t, "the addresses that a host has lost", lost(), nil)
		Mentions(t, h.Run("ip", "-6", "route", "show", "default"), "fe80::1")
		Equal(t, "the advertisements that withdraw the router", len(h.Seen(WithdrawsRouter)), 0)
	}
}

var allFloating = []string{"lan0 10.77.0.1/24", "lan0 fd77::1/64", "wan0 2001:db8::10/64", "wan0 203.0.113.10/24"}

// endsWith waits for the pair to settle, and asserts who is active.
func (s *site) endsWith(want *Member) {
	s.t.Helper()
	active, standby := s.Settles()
	Equal(s.t, "the active", active.Number, want.Number)
	Equal(s.t, "its floating addresses", active.FloatingAddresses(), allFloating)
	Equal(s.t, "the standby's", len(standby.FloatingAddresses()), 0)
	Omits(s.t, active.Agent.Output(), "ADDRESS_CLAIMED")
	s.isServed()
}
