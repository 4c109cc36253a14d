package packets

import (
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func exempting(destinations ...string) *pb.Network {
	return NATOf(&pb.NetworkNat{Exempt: destinations})
}

func TestExemptDestinationsSeeTheHostsOwnAddress(t *testing.T) {
	peers := exempting("198.51.100.7", "169.254.0.0/16")
	noMail := FirewallRules("name: no-mail, direction: egress, action: drop, protocol: tcp, ports: 25")
	gw, a, b, x := TwoHosts(t, peers, ThreeMore, StaticToA, noMail)
	x.IP("route add 10.77.0.0/24 via 203.0.113.10\naddress add 169.254.77.1/32 dev eth0")
	x.Serve("peer", TCP, ":80")
	gw.Run("nft", "table ip leftover { chain nat { type nat hook postrouting priority srcnat; oifname wan0 masquerade; }; }")

	Reads(t, "the source of a host with a static NAT", a.Call(TCP, "198.51.100.7:80").From.Addr(), "10.77.0.20")
	Reads(t, "the source of another", b.Call(TCP, "198.51.100.7:80").From.Addr(), "10.77.0.21")
	Reads(t, "its source elsewhere", b.Call(TCP, "203.0.113.1:80").From.Addr(), "203.0.113.10")
	mail, metadata := b.Send(TCP, "198.51.100.7:25"), b.Send(TCP, "169.254.77.1:80")
	x.ReceivesOnly(b.ControlOutward(), mail, metadata)

	gw.Apply(peers, &pb.Network{Masquerade: new(false)})
	elsewhere := b.Send(TCP, "203.0.113.1:80")
	x.ReceivesOnly(b.ControlOutward(), elsewhere)
}

func TestOnlyARuleFromInsideNatExemptOpensAPrivateAddress(t *testing.T) {
	gw, a, b, x := TwoHosts(t, exempting("198.51.100.0/24"), FirewallRules(
		"name: in, direction: ingress, protocol: tcp, ports: 22, sources: 198.51.100.7, destinations: 10.77.0.20",
		"name: too-wide, direction: ingress, protocol: tcp, ports: 23, sources: 198.51.0.0/16, destinations: 10.77.0.20",
		"name: from-anywhere, direction: ingress, protocol: tcp, ports: 24, destinations: 10.77.0.20",
		"name: to-anywhere, direction: ingress, protocol: tcp, ports: 25, sources: 198.51.100.7"))
	x.IP("route add 10.77.0.0/24 via 203.0.113.10")

	forbidden := []Probe{x.Send(TCP, "10.77.0.20:22")}
	for _, port := range []string{"23", "24", "25"} {
		forbidden = append(forbidden, x.SendFrom("198.51.100.7", TCP, "10.77.0.20:"+port))
	}
	a.ReceivesOnly(x.SendFrom("198.51.100.7", TCP, "10.77.0.20:22"), forbidden...)
	toB := x.SendFrom("198.51.100.7", TCP, "10.77.0.21:22")
	b.ReceivesOnly(x.ControlToB(), toB)
	Mentions(t, gw.WarnsOf("ALLOW_OPENS_NOTHING"), "too-wide", "nat.exempt")
}

func TestALiveFlowFollowsNatExempt(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	flow := a.UDPFlow("10.77.0.20:5000", "198.51.100.7:5000")
	Reads(t, "the source at first", x.Receives(flow.Send()).From.Addr(), "203.0.113.10")
	gw.Apply(exempting("198.51.100.0/24"))
	Reads(t, "the source once exempt", x.Receives(flow.Send()).From.Addr(), "10.77.0.20")
	gw.Apply()
	Reads(t, "the source afterwards", x.Receives(flow.Send()).From.Addr(), "203.0.113.10")
}
