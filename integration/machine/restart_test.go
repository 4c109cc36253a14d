package machine

import (
	"net/netip"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestARestartKeepsTheSpecTheLeasesAndTheTraffic(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*Gateway){
		"stop":  (*Gateway).Stop,
		"crash": func(gw *Gateway) { gw.Agent.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start(t, SSHToA, GameTo("10.77.0.20", "192.0.2.0/24"), &pb.Uplink{Addresses: []string{"203.0.113.11"}})
			a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
			a.Serve("A", TCP, ":22")
			session, _ := x.Connect(TCP, "203.0.113.10:2023")
			b := gw.Host(MacB).Script()
			b.Take(IP("10.77.0.120"))
			inbound := x.CountedStream("203.0.113.10:2023", a, ":22")
			outbound := a.CountedStream("198.51.100.7:443", x, ":443")
			defer gw.KeepsEntry("--proto", "udp", "--dport", "2023")()
			defer gw.KeepsEntry("--proto", "udp", "--dport", "443")()
			// These routes would go if an address were ever taken away, or the link down.
			gw.Run("ip", "route", "add", "10.99.0.0/24", "via", "10.77.0.20")
			gw.Run("ip", "route", "add", "192.0.2.0/24", "via", "203.0.113.1", "src", "203.0.113.11")
			spec := gw.Spec()
			transactions := gw.RulesetGeneration()
			kernel := gw.KernelState()
			routes := gw.Run("ip", "-4", "route")

			for range 3 {
				stop(gw)
				Reads(t, "the target with no agent", x.Call(TCP, "203.0.113.10:2023").Name, "A")
				inbound.GoesOn()
				gw.Start()
				activity := gw.Converges().GetActivity()
				Equal(t, "the commits and repairs of a start", activity.GetCommits()+activity.GetDriftRepairs(), 0)
			}

			inbound.LostNothing()
			outbound.LostNothing()
			Equal(t, "the kernel's count of transactions", gw.RulesetGeneration(), transactions)
			Equal(t, "the kernel", gw.KernelState(), kernel)
			Equal(t, "the routes", gw.Run("ip", "-4", "route"), routes)
			Equal(t, "the spec", gw.Spec(), spec)
			Equal(t, "the leases", gw.Leases(), []string{"10.77.0.120 " + MacB})
			b.Acked(lab.Renew(IP("10.77.0.120"), GatewayIP))
			Echoes(t, session, 100)
		})
	}
}

func TestAFlowThatWasCutStaysCutAcrossARestart(t *testing.T) {
	gw, a, _, x := TwoHosts(t, GameTo("10.77.0.20"))
	flow := x.UDPFlow("198.51.100.7:4000", "203.0.113.10:5300")
	back := a.Answering(a.Receives(flow.Send()))
	gw.Apply(SSHToA)

	gw.Agent.Kill()
	gw.Start()
	outward, inward := back.Send(), flow.Send()
	x.ReceivesOnly(a.ControlOutward(), outward)
	a.ReceivesOnly(x.ControlToA(), inward)
}

func TestAfterARebootTheStoredSpecIsInForceBeforeForwarding(t *testing.T) {
	gw := Start(t,
		&pb.Uplink{Addresses: []string{"203.0.113.11"}},
		&pb.Forward{Name: "ssh", PublicIp: "203.0.113.11", PublicPort: "22", PrivateIp: "10.77.0.20"},
	)
	a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	x.Receives(a.Send(UDP, "198.51.100.7:9"))

	gw.Agent.Kill()
	Check(t, gw.Lab.RebootGateway())
	x.Forget()
	// With its link already up, only the order of the agent's steps keeps these packets in.
	Check(t, gw.Lab.Gateway.SetUp("lan0"))
	chatter(a, netip.AddrPortFrom(lab.Peer, 9))
	gw.Start()

	a.Receives(x.Send(TCP, "203.0.113.11:22"))
	x.Sees("the address announced", func(f lab.Frame) bool {
		return f.ARP != nil && f.ARP.SenderIP == IP("203.0.113.11") && f.ARP.TargetIP == f.ARP.SenderIP
	})
	x.Sees("the chatter", func(f lab.Frame) bool { return string(f.Payload) == "chatter" && f.From.Addr() == lab.Public })
	x.NeverSaw("a private source", FromPrivateAddress, a.Send(UDP, "198.51.100.7:9"))
}

// chatter sends a steady UDP flow until the test ends.
func chatter(h *Host, to netip.AddrPort) {
	h.T.Helper()
	ctx := Patiently(h.T)
	conn, err := h.Dial(ctx, "udp", to.String())
	Check(h.T, err)
	go func() {
		defer conn.Close()
		for tick := time.Tick(time.Millisecond); ctx.Err() == nil; <-tick {
			_, _ = conn.Write([]byte("chatter")) // nobody need be listening
		}
	}()
}

func TestCleanupUndoesWhatTheAgentDidAndNoMore(t *testing.T) {
	gw := NewGateway(t)
	gw.Run("nft", "add", "table", "inet", "foreign")
	state := func() string {
		return gw.Run("nft", "list", "ruleset") + gw.Run("ip", "-4", "-oneline", "address") +
			gw.Run("grep", "-r", "", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf")
	}
	before := state()
	gw.Start()
	gw.Apply(SSHToA, &pb.Uplink{Addresses: []string{"203.0.113.11/24"}})

	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(1)
	gw.Stop()
	Mentions(t, state(), "table inet gwagent", "203.0.113.11", "10.77.0.1", "ip_forward:1")

	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Equal(t, "the gateway after cleanup", state(), before)
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
}
