package packets

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var closedGateway = &pb.Spec{Firewall: &pb.Firewall{DefaultLocal: "drop"}}

// unanswered asserts that the gateway sends nothing back for a probe, up to a control that comes after it.
func unanswered(h *Host, probe Probe, control func() Probe) {
	h.T.Helper()
	isAnswer := func(f lab.Frame) bool { return f.To == probe.From || probe.Refusal(f) }
	h.NeverSaw("an answer to "+probe.String(), isAnswer, control())
}

func TestLocalRulesProtectTheGatewaysOwnServices(t *testing.T) {
	gw, a, b, x := TwoHosts(t, closedGateway, Reserved("admin", MacA, "10.77.0.20"), FirewallRules(
		"name: ssh, direction: local, protocol: tcp, ports: 22, sources: [reservation:admin, 198.51.100.7]",
		"name: ident, direction: local, action: reject, protocol: tcp, ports: 113"))
	docker := gw.UnnamedHost("docker0", LateMAC, "172.17.0.2")
	for _, port := range []string{":22", ":113"} {
		Serve(t, gw.Lab.Gateway, "sshd", TCP, port)
	}

	Reads(t, "who answers the admin", a.Call(TCP, "10.77.0.1:22").Name, "sshd")
	office := x.SendFrom("198.51.100.7", TCP, "203.0.113.10:22")
	x.Sees("the office is answered", func(f lab.Frame) bool { return f.To == office.From })
	unanswered(x, x.Send(TCP, "203.0.113.10:22"), a.ControlOutward)
	unanswered(b, b.Send(TCP, "10.77.0.1:22"), x.ControlToB)
	unanswered(a, x.SendFrom("10.77.0.20", TCP, "203.0.113.10:22"), x.ControlToA)
	docker.Send(TCP, "172.17.0.1:22")
	_, err := b.Dial(Patiently(t), "tcp", "10.77.0.1:113")
	Equal(t, "whether a rejected caller is refused", errors.Is(err, syscall.ECONNREFUSED), true)

	own, err := gw.Lab.Gateway.Dial(Patiently(t), "tcp", "203.0.113.10:22")
	Check(t, err)
	Check(t, own.Close())
	Equal(t, "the drops by default", gw.Counts()["LOCAL_DEFAULT"], 3)
	Reads(t, "what Explain blames", gw.Explain("tcp", "10.77.0.21", "10.77.0.1:22").GetResource(), "firewall.default_local")
}

func TestAClosedGatewayStillServesItsHosts(t *testing.T) {
	gw := Start6(t, closedGateway, Masqueraded, &pb.Dhcp{RenewTime: "1s"}, FirewallRules("name: none, direction: local, action: reject, priority: 0"))
	a := gw.Host(MacA)
	a.BootDualStack("dhclient")
	a.Renews()
	a.Renews6()
	for _, server := range []string{"10.77.0.1", "fd77::1"} {
		for _, protocol := range []lab.Protocol{UDP, TCP} {
			Equal(t, "an outside name", a.LookUp(protocol, IP(server), "example.org", dns.TypeA), []string{lab.Peer.String()})
		}
	}
	gw.Outside.Serve("peer", TCP, ":80")
	a.Reaches(TCP, Peer6+":80")

	conn, err := gw.Lab.Gateway.Dial(Patiently(t), "udp", "198.51.100.7:9")
	Check(t, err)
	defer conn.Close()
	_, _ = conn.Write([]byte("anyone?"))
	_, err = conn.Read(make([]byte, 1))
	Equal(t, "whether the gateway hears of a closed port", errors.Is(err, syscall.ECONNREFUSED), true)
	Equal(t, "the packets refused", gw.Counts()["FIREWALL_RULE"], 0)
	gw.StopsWarning()
}

func TestAClosedGatewayKeepsItsOwnLease(t *testing.T) {
	gw := Start(t, closedGateway)
	client, err := gw.Lab.Gateway.ListenPacket("udp", ":68")
	Check(t, err)
	defer client.Close()
	offer := gw.Outside.UDPFlow("203.0.113.1:67", "203.0.113.10:68").Send()
	heard := make([]byte, len(offer.Payload))
	stop := context.AfterFunc(Patiently(t), func() { client.Close() })
	defer stop()
	_, _, err = client.ReadFrom(heard)
	Check(t, err)
	Equal(t, "what the machine's DHCP client hears", heard, offer.Payload)
}

func TestALocalRuleCutsALiveSessionBothWaysAndLetsItGoOnAgain(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	listener, err := gw.Lab.Gateway.Listen("tcp", ":22")
	Check(t, err)
	defer listener.Close()
	near, err := x.Dial(Patiently(t), "tcp", "203.0.113.10:22")
	Check(t, err)
	defer near.Close()
	far, err := listener.Accept()
	Check(t, err)
	defer far.Close()

	gw.Apply(SSHToA, closedGateway)
	_, _ = near.Write([]byte("inward"))
	_, _ = far.Write([]byte("outward"))
	Eventually(t, "both are dropped", func() bool { return gw.Counts()["FLOW_CUT"] >= 2 })
	x.NeverSaw("the gateway's data", func(f lab.Frame) bool { return string(f.Payload) == "outward" }, a.ControlOutward())
	Mentions(t, gw.Run("ss", "--no-header", "--tcp", "sport", "22"), "ESTAB 0 ")

	gw.Apply()
	x.Sees("the gateway's data", func(f lab.Frame) bool { return string(f.Payload) == "outward" })
}

func TestNoForgedSourcePassesALocalRule(t *testing.T) {
	gw, a, _, x := TwoHosts(t, closedGateway, FirewallRules("name: snmp, direction: local, protocol: udp, ports: 161, sources: [198.51.100.0/24, 'network:app']"))
	Serve(t, gw.Lab.Gateway, "gateway", UDP, "203.0.113.10:161")
	spoofedSoFar := func(want uint64) {
		t.Helper()
		EventuallyEqual(t, "the forged packets", func() (uint64, uint64) { return gw.Counts()["SPOOFED"], want })
	}
	a.SendFrom("198.51.100.7", UDP, "10.77.0.1:161")
	spoofedSoFar(1)
	Reads(t, "the cause that Explain gives", gw.ExplainOn("lan0", "udp", "198.51.100.7", "10.77.0.1:161").GetReason(), "SPOOFED")

	conn, answer := a.Connect(UDP, "203.0.113.10:161")
	Reads(t, "who answers the host", answer.Name, "gateway")
	x.UDPFlow(conn.LocalAddr().String(), "203.0.113.10:161").Send()
	spoofedSoFar(2)
}
