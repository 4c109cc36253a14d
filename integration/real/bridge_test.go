package real

import (
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestTheMainJobWithABridgeAsThePrivateLink(t *testing.T) {
	gw := NewGateway(t)
	gw.IP(`
		link set lan0 name port0
		link add lan0 type bridge
		link set port0 master lan0 up`)
	Check(t, gw.Lab.Gateway.SetSysctl("net/bridge/bridge-nf-call-iptables", "1")) // as Docker has it
	gw.Start()
	a := machine{Gateway: gw}.mainJob()

	// A and B are on one port of the bridge.
	b := gw.Host(MacB).At("10.77.0.21")
	obstacles := func() []string { return ReasonsOf(gw.Explain("udp", "10.77.0.21", PublicSSH).GetObstacles()) }
	Equal(t, "the obstacles to a hairpin", obstacles(), []string{"BRIDGED_HAIRPIN"})
	hairpin := b.Send(UDP, PublicSSH)
	gw.Outside.Receives(b.ControlOutward())
	a.ReceivesOnly(gw.Outside.Send(UDP, PublicSSH), hairpin)

	gw.Run("sh", "-ec", InManual(t, "machines.md", "### A bridge with `br_netfilter`", "sh"))
	Equal(t, "the obstacles after the remedy", obstacles(), nil)
	Reads(t, "where a hairpin leads", b.Reaches(TCP, PublicSSH).To, "10.77.0.20:22")
}

func TestAnUplinkThatIsABridgeGoesOnSwitchingForOtherMachines(t *testing.T) {
	gw := NewGateway(t)
	guests := gw.AddLink("port1", LateMAC)
	gw.IP(`
		link set wan0 down
		link set wan0 name port0
		address flush dev port0
		link add wan0 address 02:77:ff:00:00:09 up type bridge
		link set port0 master wan0 up
		link set port1 master wan0 up
		address add 203.0.113.10/24 dev wan0
		route add default via 203.0.113.1`)
	Check(t, gw.Lab.Gateway.SetSysctl("net/bridge/bridge-nf-call-iptables", "1"))
	gw.Start()
	a := machine{Gateway: gw}.mainJob()
	x := gw.Outside

	guest := gw.HostOn(guests, MacC).At("203.0.113.50")
	conn, _ := guest.Connect(TCP, peerService)
	gw.Apply(Reserved("db", MacA, reservedAddress), SSHToA, FirewallRules("name: no-smtp, direction: egress, action: drop, protocol: tcp, ports: 25"))
	Echoes(t, conn, 1000)
	Omits(t, gw.Run("conntrack", "-L"), "mark=2147483648")

	// A packet that is switched first must not open the way for one that is routed.
	flow := x.UDPFlow("203.0.113.1:4000", reservedAddress+":4000")
	x.IP("route add 10.77.0.0/24 via 203.0.113.50")
	switched := flow.Send()
	guest.ReceivesOnly(x.Send(UDP, "203.0.113.50:9"), switched)
	x.IP("route replace 10.77.0.0/24 via 203.0.113.10")
	routed := flow.Send()
	a.ReceivesOnly(x.ControlToA(), routed)

	// Nor does the gateway route between the bridge's machines.
	x.IP("route add 203.0.113.50 via 203.0.113.10")
	relayed := x.Send(UDP, "203.0.113.50:9")
	x.IP("neighbour replace 203.0.113.10 dev eth0 lladdr " + LateMAC) // a port's own MAC reaches the gateway too
	relayedByPort := x.Send(UDP, "203.0.113.50:9")
	x.IP("route delete 203.0.113.50")
	guest.ReceivesOnly(x.Send(UDP, "203.0.113.50:9"), relayed, relayedByPort)

	gw.Run("sh", "-ec", "nft list ruleset | sed '1i flush ruleset' | nft --check --file -")
	Equal(t, "the agent's repairs", gw.Status().GetActivity().GetLastDrift(), "")
}
