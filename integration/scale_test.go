package integration

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// No machine is at the targets of these forwards, so that their flows cost the test nothing.
var crowdedForward = &pb.Forward{Name: "crowded", PublicPort: "5400", PrivateIp: "10.77.0.40"}

// openFlows opens lasting UDP flows to one public port.
func (gw *gateway) openFlows(count int, port uint16) {
	gw.t.Helper()
	check(gw.t, gw.lab.Gateway.SetSysctl("net/netfilter/nf_conntrack_udp_timeout", "3600"))
	// From a host that keeps no record, and to a MAC that the switch has learnt.
	sender, err := gw.lab.AddHost(gw.lab.WAN, net.HardwareAddr{2, 0, 0, 0, byte(port >> 8), byte(port)})
	check(gw.t, err)
	gw.outside.send(udp, "203.0.113.10:9")
	wan0, err := gw.lab.Gateway.Netlink.LinkByName("wan0")
	check(gw.t, err)
	tap, err := sender.Tap()
	check(gw.t, err)
	defer tap.Close()

	sent, total := 0, gw.flowCount()+count
	// A busy machine loses some, so go round until all are there.
	for missing := count; missing > 0; missing = total - gw.flowCount() {
		if sent > 10*count {
			gw.t.Fatalf("%d flows are still missing after %d packets", missing, sent)
		}
		for range missing {
			from := netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + sent%100)}), uint16(1024+sent/100))
			check(gw.t, tap.Write(wan0.Attrs().HardwareAddr, lab.Packet{Protocol: udp, From: from, To: netip.AddrPortFrom(lab.Public, port)}))
			sent++
		}
	}
}

func (gw *gateway) flowCount() int {
	gw.t.Helper()
	count, err := strconv.Atoi(strings.TrimSpace(gw.run("conntrack", "--count")))
	check(gw.t, err)
	return count
}

func TestAChangeAmongTwoHundredThousandFlowsReachesJustItsOwn(t *testing.T) {
	gw := start(t, crowdedForward, gameTo("10.77.0.41"))
	gw.openFlows(2_000, 5300)
	gw.openFlows(198_000, 5400)
	flows, walks := gw.flowCount(), gw.status().GetActivity().GetFlowScans()
	defer gw.keepsEntry("--proto", "udp", "--src", "198.51.100.150", "--sport", "2000")()

	response := gw.update(upserting(gameTo("10.77.0.42")))
	equal(t, "the walks", response.GetStatus().GetActivity().GetFlowScans(), walks+1)
	equal(t, "the flows to the new target", len(gw.entryIDs("--proto", "udp", "--reply-src", "10.77.0.42")), 2_000)
	equal(t, "the flows in all", gw.flowCount(), flows)
}

// BenchmarkChangeAmongFlows times a retarget, and reports the agent's peak memory.
func BenchmarkChangeAmongFlows(b *testing.B) {
	for _, size := range []struct{ flows, concerned int }{{100, 100}, {200_000, 100}, {200_000, 200_000}} {
		b.Run(fmt.Sprintf("flows=%d/concerned=%d", size.flows, size.concerned), func(b *testing.B) {
			gw := start(b, crowdedForward, gameTo("10.77.0.41"))
			gw.openFlows(size.concerned, 5300)
			gw.openFlows(size.flows-size.concerned, 5400)
			for i := 0; b.Loop(); i++ {
				gw.update(upserting(gameTo(fmt.Sprint("10.77.0.", 42+i%2))))
			}
			b.ReportMetric(gw.agent.peakMiB(), "peak-MiB")
		})
	}
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func (p *process) peakMiB() float64 {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	check(p.t, err)
	kiB, err := strconv.ParseFloat(string(peakMemory.FindSubmatch(status)[1]), 64)
	check(p.t, err)
	return kiB / 1024
}

// BenchmarkDriftRepair times from the start of an outside change to the status
// that reports its repair, with 10,000 forwarded ports.
func BenchmarkDriftRepair(b *testing.B) {
	for _, name := range []string{"the table deleted", "a rule deleted", "an element changed", "a network's address removed", "forwarding off"} {
		b.Run(name, func(b *testing.B) {
			many := &pb.Spec{}
			for port := range 10_000 {
				many.Forwards = append(many.Forwards, forwardOnPort(10_000+port))
			}
			gw := start(b, sshToA, many)
			var worst time.Duration
			for repairs := uint64(1); b.Loop(); repairs++ {
				started := time.Now()
				gw.run("sh", "-c", damages[name].command)
				gw.awaitStatus("the repair", func(s *pb.Status) bool { return s.GetActivity().GetDriftRepairs() >= repairs })
				worst = max(worst, time.Since(started))
			}
			b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
		})
	}
}
