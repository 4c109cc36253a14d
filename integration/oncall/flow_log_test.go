package oncall

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	logTranslations = &pb.Spec{FlowLog: &pb.FlowLog{Translations: true}}
	logDrops        = &pb.Spec{FlowLog: &pb.FlowLog{Drops: true}}
)

func TestATranslatedFlowIsLoggedWhenItOpensAndCloses(t *testing.T) {
	gw, a, b, x := TwoHosts(t, db, logTranslations)
	a.Send(UDP, "10.77.0.1:9")
	public := x.Receives(a.UDPFlow("10.77.0.20:4000", "198.51.100.7:9").Send()).From
	inbound := x.ControlToB()
	b.Receives(inbound)

	outbound := []string{
		"protocol=udp", "source=10.77.0.20:4000", "destination=198.51.100.7:9", "translated_source=" + public.String(),
		"network=app", "mac=" + MacA, "reservation=db",
	}
	gw.LogsFlow(append(outbound, "event=open")...)
	gw.LogsFlow("event=open", "source="+inbound.From.String(), "translated_destination=10.77.0.21:22", "resource=forwards[ssh-b]")
	gw.Run("conntrack", "--flush")
	gw.LogsFlow(append(outbound, "event=close", "sent_bytes=54")...)
	Equal(t, "the lines of a flow that is not translated", gw.FlowLog("destination=10.77.0.1:9"), nil)
}

func TestALineNamesTheHostThatHeldTheAddressThen(t *testing.T) {
	gw := Start(t, logTranslations, &pb.Dhcp{Probe: new(false)})
	address := IP("10.77.0.150")
	for i, mac := range []string{MacA, MacB} {
		h := gw.Host(mac)
		dhcp := h.Script()
		Eventually(t, "the address is free", func() bool { return dhcp.Offered(lab.Discover().With(lab.Requested(address))).Address() == address })
		dhcp.Take(address)
		source := fmt.Sprint(address, ":", 4000+i)
		gw.Outside.Receives(h.At(address.String()).UDPFlow(source, "198.51.100.7:9").Send())
		gw.LogsFlow("event=open", "source="+source, "mac="+mac)
		Check(t, dhcp.Conn.Send(lab.Release(address, GatewayIP)))
		gw.LogsFlow("event=close", "source="+source, "mac="+mac)
		h.IP("address flush dev eth0")
	}
}

func TestDropsAreLoggedWithTheirCauseAndStillDropped(t *testing.T) {
	gw, a, b, x := TwoHosts(t, db, logDrops, GameTo("10.77.0.20", "192.0.2.1"),
		FirewallRules("name: smtp, direction: egress, action: reject, protocol: tcp, ports: 25"))
	smtp, spoofed, unlisted := a.Send(TCP, "198.51.100.7:25"), b.SendFrom("10.99.0.1", UDP, "198.51.100.7:9"), x.Send(UDP, "203.0.113.10:5300")
	x.ReceivesOnly(b.ControlOutward(), smtp, spoofed)
	a.ReceivesOnly(x.ControlToA(), unlisted)
	a.Sees("the refusal", smtp.Refusal)

	gw.LogsFlow("event=drop", "cause=FIREWALL_RULE", "resource=firewall_rules[smtp]", "source="+smtp.From.String(), "reservation=db")
	gw.LogsFlow("event=drop", "cause=SPOOFED", "mac="+MacB, "network=app")
	gw.LogsFlow("event=drop", "cause=SOURCE_NOT_LISTED", "destination=203.0.113.10:5300")
	Equal(t, "the lines of flows", gw.FlowLog("event=open"), nil)
}

func TestARuleWithLogLogsItsMatchesAlone(t *testing.T) {
	gw := Start6(t, Masqueraded, FirewallRules(
		"name: quiet, direction: egress, action: drop, protocol: udp, ports: 7",
		"name: watched, direction: egress, protocol: udp, ports: 9, log: true"))
	a := gw.Host(MacA).At("fd77::20")
	forbidden, allowed := a.Send(UDP, Peer6+":7"), a.Send(UDP, Peer6+":9")
	gw.Outside.ReceivesOnly(allowed, forbidden)
	gw.LogsFlow("event=open", "resource=firewall_rules[watched]", "source="+allowed.From.String(), "destination="+Peer6+":9", "mac="+MacA)
	Equal(t, "the lines", len(gw.FlowLog()), 1)
}

// lost adds up the counts of one cause's gaps.
func lost(gw *Gateway, cause string) (count int) {
	for _, line := range gw.FlowLog("event=lost", "cause="+cause) {
		count += line.Number("count")
	}
	return count
}

func TestAFloodOfDropsHidesNoOtherRulesAndTheRestIsCounted(t *testing.T) {
	gw, a, b, _ := TwoHosts(t, logDrops, FirewallRules(
		"name: noisy, direction: egress, action: drop, protocol: udp, ports: 7",
		"name: rare, direction: egress, action: drop, protocol: udp, ports: 8"))
	flood := a.UDPFlow("10.77.0.20:4000", "198.51.100.7:7")
	for range 3000 {
		Check(t, a.Namespace.Send(flood.Packet))
	}
	b.Send(UDP, "198.51.100.7:8")
	gw.LogsFlow("resource=firewall_rules[rare]")
	EventuallyEqual(t, "the drops that are logged or counted", func() (int, int) {
		return len(gw.FlowLog("event=drop")) + lost(gw, "FIREWALL_RULE"), int(gw.Counts()["FIREWALL_RULE"])
	})
	if lost(gw, "FIREWALL_RULE") == 0 {
		t.Error("every drop got a line")
	}
}

func TestTheDropsOfARuleWithLogAreCountedAboveTheirRate(t *testing.T) {
	gw, a, _, _ := TwoHosts(t, FirewallRules("name: noisy, direction: egress, action: drop, log: true"))
	for range 1000 {
		Check(t, a.Namespace.Send(a.UDPFlow("10.77.0.20:4000", "198.51.100.7:7").Packet))
	}
	EventuallyEqual(t, "the drops that are logged or counted", func() (int, int) {
		return len(gw.FlowLog("event=drop")) + lost(gw, "FIREWALL_RULE"), int(gw.Counts()["FIREWALL_RULE"])
	})
}

func TestALineDoesNotBlameTheNextOwnerOfAReservedAddress(t *testing.T) {
	gw, a, _, x := TwoHosts(t, db, logTranslations)
	x.Receives(a.ControlOutward())
	gw.Apply(Reserved("tenant", MacC, "10.77.0.20"), logTranslations)
	gw.Run("conntrack", "--flush")
	gw.LogsFlow("event=close", "mac="+MacA, "reservation=db")
}

func TestTheTimeWhileTheAgentWasDownIsMarked(t *testing.T) {
	gw, a, _, x := TwoHosts(t, logTranslations)
	gw.Stop()
	x.Receives(a.UDPFlow("10.77.0.20:4000", "198.51.100.7:9").Send())
	gw.Start()
	gw.LogsFlow("event=lost", "cause=AGENT_DOWN")
	gw.Run("conntrack", "--flush")
	gw.LogsFlow("event=close", "source=10.77.0.20:4000")
}

// stillServes asserts that forwarding, DHCP and writes work.
func stillServes(gw *Gateway) {
	gw.T.Helper()
	gw.Update(Upserting(SSHToA))
	gw.Host(MacB).Script().Lease()
	gw.Host(MacA).At("10.77.0.20").Receives(gw.Outside.ControlToA())
}

func TestAReaderThatStallsHoldsUpNothingAndLearnsWhatItMissed(t *testing.T) {
	gw := NewGateway(t)
	reader, writer, err := os.Pipe()
	Check(t, err)
	defer reader.Close()
	daemon := gw.Daemon("--flow-log", "-")
	daemon.Stdout = writer
	gw.Attach(Spawn(t, gw.Lab.Gateway, daemon))
	Check(t, writer.Close())
	gw.Apply(logTranslations, CrowdedForward)

	gw.OpenFlows(40_000, 5400)
	gw.AwaitStatus("lines are lost", func(s *pb.Status) bool { return s.GetFlowLog().GetLost() > 0 })
	stillServes(gw)

	Check(t, os.Mkdir(gw.LogDir(), 0o700))
	copied, err := os.Create(filepath.Join(gw.LogDir(), "flows.log"))
	Check(t, err)
	defer copied.Close()
	go io.Copy(copied, reader) //nolint:errcheck // It ends with the pipe.
	opened := int(gw.Counts()["forwards[crowded]"] + gw.Counts()["forwards[ssh]"])
	gw.AwaitStatus("the queue is written", func(s *pb.Status) bool { return int(s.GetFlowLog().GetLines()+s.GetFlowLog().GetLost()) > opened })
	EventuallyEqual(t, "the flows that are logged or counted", func() (int, int) {
		return len(gw.FlowLog("event=open")) + lost(gw, "SLOW_OUTPUT") + lost(gw, "KERNEL_BUFFER"), opened
	})

	Check(t, reader.Close())
	gw.Outside.ControlToA()
	Mentions(t, gw.WarnsOf("FLOW_LOG_FAILING"), "broken pipe")
}

// onOneDisk starts a gateway whose state and log share a disk of so many MiB.
func onOneDisk(t *testing.T, size int) *Gateway {
	gw := NewGateway(t)
	Check(t, unix.Mount("tmpfs", gw.Dir, "tmpfs", 0, fmt.Sprintf("size=%dm,mode=755,uid=65534", size)))
	t.Cleanup(func() { Check(t, unix.Unmount(gw.Dir, unix.MNT_DETACH)) })
	gw.Start()
	gw.Apply(logTranslations, CrowdedForward)
	return gw
}

func TestTheLogIsRotatedWithinItsShareOfTheDisk(t *testing.T) {
	gw := onOneDisk(t, 80)
	gw.OpenFlows(25_000, 5400)
	gw.Run("conntrack", "--flush")
	gw.AwaitStatus("all is written", func(s *pb.Status) bool { return s.GetFlowLog().GetLines()+s.GetFlowLog().GetLost() >= 49_990 })
	EventuallyEqual(t, "the files", func() (int, int) { return len(strings.Fields(gw.Run("ls", gw.LogDir()))), 8 })
	Equal(t, "the files over 1 MiB, or that others may read", gw.Run("find", gw.LogDir(), "-type", "f", "(", "-size", "+1M", "-o", "-perm", "/077", ")"), "")
}

func TestTheLogLeavesTheLastOfTheDiskToTheLeases(t *testing.T) {
	gw := onOneDisk(t, 20)
	filler := gw.File("filler", strings.Repeat("x", 17<<20))
	gw.OpenFlows(10_000, 5400)
	Mentions(t, gw.WarnsOf("FLOW_LOG_FAILING"), "nearly full")
	stillServes(gw)

	Check(t, os.Remove(filler))
	gw.StopsWarning()
	opened := int(gw.Counts()["forwards[crowded]"] + gw.Counts()["forwards[ssh]"])
	EventuallyEqual(t, "the flows that are logged or counted", func() (int, int) {
		return len(gw.FlowLog("event=open")) + lost(gw, "WRITE_FAILED") + lost(gw, "KERNEL_BUFFER"), opened
	})
}
