package integration

import (
	"bytes"
	"crypto/rand"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// rig is the lab in which single fields are changed.
type rig struct {
	*gateway
	target *host   // B, set by hand to 10.77.0.30, .31 and .32
	client *script // C, with no address
	spare  *script // 192.0.2.1, beyond the gateway's link spare0, which has 192.0.2.10
}

func rigSpec() *pb.Spec {
	return newSpec(
		&pb.Dhcp{Routes: []*pb.Route{{Destination: "10.98.0.0/16"}}},
		&pb.Network{Name: "other", Interface: "absent0", Subnet: "10.78.0.0/24"},
		&pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"},
		&pb.Reservation{Name: "target", Mac: macB, Ip: "10.77.0.30"},
		&pb.Forward{Name: "ssh", Protocol: "tcp", PublicPort: "2023", PrivateIp: "10.77.0.30", PrivatePort: "22"},
		&pb.Forward{Name: "control", PublicPort: "9", PrivateIp: "10.77.0.30"},
		// The first is there to be changed. The second keeps the control open under any default.
		firewallRules("name: rule, direction: internal, protocol: 253", "name: control, direction: ingress, protocol: both, ports: 9"),
	)
}

func newRig(t *testing.T) *rig {
	t.Helper()
	gw := newGateway(t)
	segment := gw.addLink("spare0", lateMAC)
	check(t, gw.lab.Gateway.SetUp("spare0"))
	check(t, gw.lab.Gateway.AddAddress("spare0", netip.MustParsePrefix("192.0.2.10/24")))
	spare := gw.hostOn(segment, macC)
	check(t, spare.AddAddress(lab.HostLink, netip.MustParsePrefix("192.0.2.1/24")))
	gw.start()
	return &rig{gw, gw.host(macB).at("10.77.0.30").at("10.77.0.31").at("10.77.0.32"), gw.host(macC).script(), spare.script()}
}

// A sight asserts something about the rig's packets.
type sight func(*rig)

func both(first, second sight) sight { return func(r *rig) { first(r); second(r) } }

func (r *rig) control() probe { return r.outside.send(udp, "203.0.113.10:9") }

func leads(protocol lab.Protocol, public, private string) sight {
	return func(r *rig) {
		reads(r.t, "the target of "+public, r.target.receives(r.outside.send(protocol, public)).To, private)
	}
}

func closedAt(protocol lab.Protocol, public string) sight {
	return func(r *rig) {
		// Without this, a packet for an address that nobody has would wait for ARP, and never leave.
		r.outside.run("ip", "route", "replace", "203.0.113.11", "via", "203.0.113.10")
		forbidden := r.outside.send(protocol, public)
		r.target.receivesOnly(r.control(), forbidden)
	}
}

func uplinkIsWAN(r *rig) {
	forbidden := r.spare.send(tcp, "192.0.2.10:2023")
	r.target.receivesOnly(r.control(), forbidden)
}

func uplinkIsSpare(r *rig) {
	forbidden := r.control()
	r.target.receivesOnly(r.spare.send(tcp, "192.0.2.10:2023"), forbidden)
}

func networkIsOnLAN(r *rig) {
	r.spare.ignored(lab.Discover())
	r.client.lease()
}

func networkIsOnSpare(r *rig) {
	r.client.ignored(lab.Discover())
	reads(r.t, "the DHCP server", r.spare.lease().Server(), "10.77.0.1")
}

func staysIn(r *rig) {
	control := r.target.answering(r.target.receives(r.control()))
	forbidden := r.target.controlOutward()
	r.outside.receivesOnly(control.send(), forbidden)
}

func leavesFrom(public string) sight {
	return func(r *rig) {
		reads(r.t, "the source outside", r.outside.receives(r.target.controlOutward()).From.Addr(), public)
	}
}

func yieldsToAListener(r *rig) {
	serve(r.t, r.lab.Gateway, "sshd", tcp, ":2023")
	r.awaitStatus("the forward yields", func(s *pb.Status) bool { return s.GetForwards()[0].GetReason() == "SHADOWS_LISTENER" })
	reads(r.t, "the service", r.outside.call(tcp, "203.0.113.10:2023").Name, "sshd")
}

func clientIsIgnored(r *rig) { r.client.ignored(lab.Discover()) }

func clientLeases(r *rig) { r.client.take(ip("10.77.0.120")) }

func clientRenews(r *rig) { r.client.acked(lab.Renew(ip("10.77.0.120"), gatewayIP)) }

// offers asks for an address on behalf of mac. The hint may be empty.
func offers(mac, hint, want string) sight {
	return func(r *rig) {
		discover := lab.Discover().With(dhcpv4.WithHwAddr(hardware(mac)))
		if hint != "" {
			discover.With(lab.Requested(ip(hint)))
		}
		reads(r.t, "the offer", r.client.offered(discover).Address(), want)
	}
}

// acks is the case of a field that shows in one part of a DHCP ACK.
func acks[T any](from, to any, part func(lab.Reply) T, was, is string) fieldCase {
	shows := func(want string) sight {
		return func(r *rig) { reads(r.t, "that part of the ACK", part(r.client.lease()), want) }
	}
	return fieldCase{from: from, to: to, was: shows(was), is: shows(is)}
}

func resolves(name string, want ...string) sight {
	return func(r *rig) { equal(r.t, "the addresses of "+name, r.target.resolve(gatewayIP, name), want) }
}

// asks shows which upstream gets a query.
func asks(upstream string) sight {
	return func(r *rig) {
		if ip(upstream) != lab.Resolver {
			r.outside.serveDNS(ip(upstream))
		}
		label := rand.Text()
		r.target.resolve(gatewayIP, label+".example")
		query := r.outside.sees("the query", func(f lab.Frame) bool {
			return f.To.Port() == 53 && bytes.Contains(bytes.ToUpper(f.Payload), []byte(label))
		})
		reads(r.t, "the upstream", query.To.Addr(), upstream)
	}
}
