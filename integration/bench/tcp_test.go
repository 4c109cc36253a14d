package bench

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// turnOffloadsOff has every segment cross the gateway by itself, as it would between two real cards without offloads.
func turnOffloadsOff(gw *Gateway, in *lab.Namespace, link string) {
	Spawn(gw.T, in, exec.Command("ethtool", "--offload", link, "tso", "off", "gso", "off", "gro", "off")).Exits(0)
}

// throughput is that of one TCP connection out through masquerade, in Mbit/s.
func throughput(name string, gw *Gateway) *series {
	inside := bareHost(gw, MacA, busyTarget)
	outside := gw.Lab.Outside
	turnOffloadsOff(gw, inside.Namespace, lab.HostLink)
	turnOffloadsOff(gw, outside.Namespace, lab.HostLink)
	turnOffloadsOff(gw, gw.Lab.Gateway, "lan0")
	turnOffloadsOff(gw, gw.Lab.Gateway, "wan0")
	return &series{name: name, take: func() float64 {
		server := Spawn(gw.T, outside.Namespace, exec.Command("iperf3", "--server", "--one-off", "--forceflush"))
		server.Prints("listening")
		output := Spawn(gw.T, inside.Namespace, exec.Command("iperf3", "--client", lab.Peer.String(), "--time", "1", "--json")).Exits(0)
		server.Exits(0)
		var report struct {
			End struct {
				Received struct {
					Rate float64 `json:"bits_per_second"`
				} `json:"sum_received"`
			}
		}
		Check(gw.T, json.Unmarshal([]byte(output), &report))
		return report.End.Received.Rate / 1e6
	}}
}

func BenchmarkTCP(b *testing.B) {
	table := newResults(b)
	lone := peerGateway(b)
	lone.Run("nft", "table ip nat { chain postrouting { type nat hook postrouting priority srcnat; oifname wan0 masquerade; }; }")
	ours, peer := throughput("gwagent", agentGateway(b, manyForwards(10))), throughput("one masquerade rule", lone)
	interleave(fullOrQuick(11, 1), ours, peer)
	table.row("Mbit/s, offloads off", ours, peer, atLeastTimes(0.95))
}
