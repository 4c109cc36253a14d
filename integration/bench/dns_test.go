package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const namedHosts = 100

// startDNSMasq waits until it listens.
func startDNSMasq(gw *Gateway, in *lab.Namespace, flags ...string) *Process {
	gw.T.Helper()
	p := Spawn(gw.T, in, exec.Command("dnsmasq", append(flags, "--no-daemon", "--conf-file=/dev/null", "--no-hosts", "--no-resolv", "--bind-interfaces")...))
	p.Prints("started")
	return p
}

// dnsServers returns the agent and dnsmasq, each with the same hosts and an upstream that answers any name.
func dnsServers(b *testing.B) map[string]*Gateway {
	reservations := &pb.Spec{}
	var hosts strings.Builder
	for n := range namedHosts {
		r := Reserved(fmt.Sprint("host", n), fmt.Sprintf("02:99:00:00:00:%02x", n), fmt.Sprint("10.77.1.", 1+n))
		reservations.Reservations = append(reservations.Reservations, r)
		fmt.Fprintf(&hosts, "%s %s.priv\n", r.GetIp(), r.GetName())
	}
	peer := peerGateway(b)
	// One rule turns conntrack on, as on any gateway.
	peer.Run("nft", "-f", peer.File("ruleset", nftNAT("", "udp dport 5300 dnat to "+busyTarget)))
	peer.Agent = startDNSMasq(peer, peer.Lab.Gateway, "--listen-address="+GatewayIP.String(), "--server="+lab.Resolver.String(),
		"--cache-size=10000", "--local=/priv/", "--addn-hosts="+peer.File("hosts", hosts.String()))

	servers := map[string]*Gateway{"gwagent": agentGateway(b, reservations), "dnsmasq": peer}
	for _, gw := range servers {
		startDNSMasq(gw, gw.Lab.Outside.Namespace, "--listen-address="+lab.Resolver.String(), "--address=/#/192.0.2.1", "--local-ttl=3600")
	}
	return servers
}

// dnsperf asks for some names, over and over for a second, and returns how many answers it got that are no errors.
func dnsperf(gw *Gateway, host *lab.Host, file string) float64 {
	output := Spawn(gw.T, host.Namespace, exec.Command("dnsperf", "-s", GatewayIP.String(), "-d", file, "-l", "1", "-t", "1")).Exits(0)
	return numberAfter(gw.T, "NOERROR", output)
}

func BenchmarkDNS(b *testing.B) {
	table := newResults(b)
	servers := dnsServers(b)
	hosts := map[string]*lab.Host{}
	for name, gw := range servers {
		hosts[name] = bareHost(gw, MacA, busyTarget)
	}
	const moreThanASecondTakes = 200_000
	round := 0
	for _, kind := range []struct {
		name  string
		names int
		nth   func(int) string
		goal  goal
	}{
		{"local names", namedHosts, func(n int) string { return fmt.Sprintf("host%d.priv", n) }, atLeastTimes(1.2)},
		{"cached names", 100, func(n int) string { return fmt.Sprintf("www%d.example.org", n) }, atLeastTimes(1.2)},
		{"names never seen", moreThanASecondTakes, func(n int) string { return fmt.Sprintf("n%d.r%d.example.org", n, round) }, atLeastTimes(1)},
	} {
		var all []*load
		for _, name := range []string{"gwagent", "dnsmasq"} {
			gw := servers[name]
			all = append(all, newLoad(name, func(l *load) {
				round++
				var queries strings.Builder
				for n := range kind.names {
					fmt.Fprintln(&queries, kind.nth(n), "A")
				}
				file := gw.File("queries", queries.String())
				l.measure(gw.Agent, func() float64 { return dnsperf(gw, hosts[name], file) })
			}))
		}
		compareLoads(table, kind.name, fullOrQuick(7, 1), all, kind.goal, goal{})
	}
}
