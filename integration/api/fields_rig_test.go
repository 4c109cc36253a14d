package api

import (
	"bytes"
	"crypto/rand"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// rig is the lab in which single fields are changed.
type rig struct {
	*Gateway
	target *Host   // B, set by hand to 10.77.0.30, .31 and .32
	client *Script // C, with no address
	spare  *Script // 192.0.2.1, beyond the gateway's link spare0, which has 192.0.2.10
}

func rigSpec() *pb.Spec {
	return NewSpec(
		&pb.Dhcp{Routes: []*pb.Route{{Destination: "10.98.0.0/16"}}},
		&pb.Network{Name: "other", Interface: "absent0", Subnet: "10.78.0.0/24"},
		&pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20"},
		&pb.Reservation{Name: "target", Mac: MacB, Ip: "10.77.0.30"},
		&pb.Forward{Name: "ssh", Protocol: "tcp", PublicPort: "2023", PrivateIp: "10.77.0.30", PrivatePort: "22"},
		&pb.Forward{Name: "control", PublicPort: "9", PrivateIp: "10.77.0.30"},
		// The first is there to be changed. The second keeps the control open under any default.
		FirewallRules("name: rule, direction: internal, protocol: 253", "name: control, direction: ingress, protocol: both, ports: 9"),
	)
}

func newRig(t *testing.T) *rig {
	t.Helper()
	gw := NewGateway(t)
	segment := gw.AddLink("spare0", LateMAC)
	Check(t, gw.Lab.Gateway.SetUp("spare0"))
	Check(t, gw.Lab.Gateway.AddAddress("spare0", netip.MustParsePrefix("192.0.2.10/24")))
	spare := gw.HostOn(segment, MacC)
	Check(t, spare.AddAddress(lab.HostLink, netip.MustParsePrefix("192.0.2.1/24")))
	gw.Start()
	return &rig{gw, gw.Host(MacB).At("10.77.0.30").At("10.77.0.31").At("10.77.0.32"), gw.Host(MacC).Script(), spare.Script()}
}

// A sight is an assertion about what the rig's hosts see on the wire.
type sight func(*rig)

func both(first, second sight) sight {
	return func(r *rig) {
		first(r)
		second(r)
	}
}

func (r *rig) control() Probe { return r.Outside.Send(UDP, "203.0.113.10:9") }

func leads(protocol lab.Protocol, public, private string) sight {
	return func(r *rig) {
		Reads(r.T, "the target of "+public, r.target.Receives(r.Outside.Send(protocol, public)).To, private)
	}
}

func closedAt(protocol lab.Protocol, public string) sight {
	return func(r *rig) {
		// Without this, a packet for an address that nobody has would wait for ARP, and never leave.
		r.Outside.Run("ip", "route", "replace", "203.0.113.11", "via", "203.0.113.10")
		forbidden := r.Outside.Send(protocol, public)
		r.target.ReceivesOnly(r.control(), forbidden)
	}
}

func uplinkIsWAN(r *rig) {
	forbidden := r.spare.Send(TCP, "192.0.2.10:2023")
	r.target.ReceivesOnly(r.control(), forbidden)
}

func uplinkIsSpare(r *rig) {
	forbidden := r.control()
	r.target.ReceivesOnly(r.spare.Send(TCP, "192.0.2.10:2023"), forbidden)
}

func networkIsOnLAN(r *rig) {
	r.spare.Ignored(lab.Discover())
	r.client.Lease()
}

func networkIsOnSpare(r *rig) {
	r.client.Ignored(lab.Discover())
	Reads(r.T, "the DHCP server", r.spare.Lease().Server(), "10.77.0.1")
}

func staysIn(r *rig) {
	control := r.target.Answering(r.target.Receives(r.control()))
	forbidden := r.target.ControlOutward()
	r.Outside.ReceivesOnly(control.Send(), forbidden)
}

func leavesFrom(public string) sight {
	return func(r *rig) {
		Reads(r.T, "the source outside", r.Outside.Receives(r.target.ControlOutward()).From.Addr(), public)
	}
}

func yieldsToAListener(r *rig) {
	Serve(r.T, r.Lab.Gateway, "sshd", TCP, ":2023")
	r.AwaitStatus("the forward yields", func(s *pb.Status) bool { return s.GetForwards()[0].GetReason() == "SHADOWS_LISTENER" })
	Reads(r.T, "the service", r.Outside.Call(TCP, "203.0.113.10:2023").Name, "sshd")
}

func clientIsIgnored(r *rig) { r.client.Ignored(lab.Discover()) }

func relayIsServed(r *rig) { r.client.Offered(lab.Discover().With(AsStranger(1))) }

func relayIsIgnored(r *rig) { r.client.Ignored(lab.Discover().With(AsStranger(1))) }

func clientLeases(r *rig) { r.client.Take(IP("10.77.0.120")) }

func clientRenews(r *rig) { r.client.Acked(lab.Renew(IP("10.77.0.120"), GatewayIP)) }

// offers asks for an address on behalf of mac. The hint may be empty.
func offers(mac, hint, want string) sight {
	return func(r *rig) {
		discover := lab.Discover().With(dhcpv4.WithHwAddr(MAC(mac)))
		if hint != "" {
			discover.With(lab.Requested(IP(hint)))
		}
		Reads(r.T, "the offer", r.client.Offered(discover).Address(), want)
	}
}

// acks is the case of a field that shows in one part of a DHCP ACK.
func acks[T any](from, to any, part func(lab.Reply) T, was, is string) fieldCase {
	shows := func(want string) sight {
		return func(r *rig) { Reads(r.T, "that part of the ACK", part(r.client.Lease()), want) }
	}
	return fieldCase{from: from, to: to, was: shows(was), is: shows(is)}
}

func resolves(name string, want ...string) sight {
	return func(r *rig) { Equal(r.T, "the addresses of "+name, r.target.Resolve(GatewayIP, name), want) }
}

// asks shows which upstream gets a query.
func asks(upstream string) sight {
	return func(r *rig) {
		if IP(upstream) != lab.Resolver {
			r.Outside.ServeDNS(IP(upstream))
		}
		label := rand.Text()
		r.target.Resolve(GatewayIP, label+".example")
		query := r.Outside.Sees("the query", func(f lab.Frame) bool {
			return f.To.Port() == 53 && bytes.Contains(bytes.ToUpper(f.Payload), []byte(label))
		})
		Reads(r.T, "the upstream", query.To.Addr(), upstream)
	}
}
