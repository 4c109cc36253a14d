package integration

import (
	"net/netip"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestARestartKeepsTheSpecTheLeasesAndTheTraffic(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*gateway){
		"stop":  (*gateway).stop,
		"crash": func(gw *gateway) { gw.agent.kill() },
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t, sshToA, gameTo("10.77.0.20", "192.0.2.0/24"), &pb.Uplink{Addresses: []string{"203.0.113.11"}})
			a, x := gw.host(macA).at("10.77.0.20"), gw.outside
			a.serve("A", tcp, ":22")
			session, _ := x.connect(tcp, "203.0.113.10:2023")
			b := gw.host(macB).script()
			b.take(ip("10.77.0.120"))
			inbound := x.countedStream("203.0.113.10:2023", a, ":22")
			outbound := a.countedStream("198.51.100.7:443", x, ":443")
			defer gw.keepsEntry("--proto", "udp", "--dport", "2023")()
			defer gw.keepsEntry("--proto", "udp", "--dport", "443")()
			// These routes would go if an address were ever taken away, or the link down.
			gw.run("ip", "route", "add", "10.99.0.0/24", "via", "10.77.0.20")
			gw.run("ip", "route", "add", "192.0.2.0/24", "via", "203.0.113.1", "src", "203.0.113.11")
			spec, transactions, kernel, routes := gw.spec(), gw.rulesetGeneration(), gw.kernelState(), gw.run("ip", "-4", "route")

			for range 3 {
				stop(gw)
				reads(t, "the target with no agent", x.call(tcp, "203.0.113.10:2023").Name, "A")
				inbound.goesOn()
				gw.start()
				activity := gw.converges().GetActivity()
				equal(t, "the commits and repairs of a start", activity.GetCommits()+activity.GetDriftRepairs(), 0)
			}

			inbound.lostNothing()
			outbound.lostNothing()
			equal(t, "the kernel's count of transactions", gw.rulesetGeneration(), transactions)
			equal(t, "the kernel", gw.kernelState(), kernel)
			equal(t, "the routes", gw.run("ip", "-4", "route"), routes)
			equal(t, "the spec", gw.spec(), spec)
			equal(t, "the leases", gw.leases(), []string{"10.77.0.120 " + macB})
			b.acked(lab.Renew(ip("10.77.0.120"), gatewayIP))
			echoes(t, session, 100)
		})
	}
}

func TestAFlowThatWasCutStaysCutAcrossARestart(t *testing.T) {
	gw, a, _, x := twoHosts(t, gameTo("10.77.0.20"))
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300")
	back := a.answering(a.receives(flow.send()))
	gw.apply(sshToA)

	gw.agent.kill()
	gw.start()
	outward, inward := back.send(), flow.send()
	x.receivesOnly(a.controlOutward(), outward)
	a.receivesOnly(x.controlToA(), inward)
}

func TestAfterARebootTheStoredSpecIsInForceBeforeForwarding(t *testing.T) {
	gw := start(t,
		&pb.Uplink{Addresses: []string{"203.0.113.11"}},
		&pb.Forward{Name: "ssh", PublicIp: "203.0.113.11", PublicPort: "22", PrivateIp: "10.77.0.20"},
	)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	x.receives(a.send(udp, "198.51.100.7:9"))

	gw.agent.kill()
	check(t, gw.lab.RebootGateway())
	x.forget()
	// With its link already up, only the order of the agent's steps keeps these packets in.
	check(t, gw.lab.Gateway.SetUp("lan0"))
	a.chatter(netip.AddrPortFrom(lab.Peer, 9))
	gw.start()

	a.receives(x.send(tcp, "203.0.113.11:22"))
	x.sees("the address announced", func(f lab.Frame) bool {
		return f.ARP != nil && f.ARP.SenderIP == ip("203.0.113.11") && f.ARP.TargetIP == f.ARP.SenderIP
	})
	x.sees("the chatter", func(f lab.Frame) bool { return string(f.Payload) == "chatter" && f.From.Addr() == lab.Public })
	x.neverSaw("a private source", fromPrivateAddress, a.send(udp, "198.51.100.7:9"))
}

// chatter sends a steady UDP flow until the test ends.
func (h *host) chatter(to netip.AddrPort) {
	h.t.Helper()
	ctx := patiently(h.t)
	conn, err := h.Dial(ctx, "udp", to.String())
	check(h.t, err)
	go func() {
		defer conn.Close()
		for tick := time.Tick(time.Millisecond); ctx.Err() == nil; <-tick {
			_, _ = conn.Write([]byte("chatter")) // nobody need be listening
		}
	}()
}

func TestCleanupUndoesWhatTheAgentDidAndNoMore(t *testing.T) {
	gw := newGateway(t)
	gw.run("nft", "add", "table", "inet", "foreign")
	state := func() string {
		return gw.run("nft", "list", "ruleset") + gw.run("ip", "-4", "-oneline", "address") +
			gw.run("grep", "-r", "", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf")
	}
	before := state()
	gw.start()
	gw.apply(sshToA, &pb.Uplink{Addresses: []string{"203.0.113.11/24"}})

	gw.cli("cleanup", "--state-dir", gw.stateDir).exits(1)
	gw.stop()
	mentions(t, state(), "table inet gwagent", "203.0.113.11", "10.77.0.1", "ip_forward:1")

	gw.cli("cleanup", "--state-dir", gw.stateDir).exits(0)
	equal(t, "the gateway after cleanup", state(), before)
	gw.cli("cleanup", "--state-dir", gw.stateDir).exits(0)
}
