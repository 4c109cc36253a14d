package pair

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// outlasts waits until some time has passed in which a role could have changed.
func outlasts(t *testing.T, d time.Duration) {
	t.Helper()
	began := time.Now()
	Eventually(t, "the time has passed", func() bool { return time.Since(began) > d })
}

func TestAStandbyWithAnOldSpecDoesNotTakeOverFromAnActiveThatRestarts(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start()
	p.CutPath(0)
	active.WarnsOf("PEER_UNREACHABLE")
	active.Update(Upserting(ForwardOnPort(80)))
	Eventually(t, "its addresses are for good", func() bool { return !strings.Contains(active.Run("ip", "address"), "dynamic") })
	promotions := strings.Count(standby.Agent.Output(), "now active")

	active.Stop()
	standby.WarnsOf("ADDRESSES_TAKEN")
	active.Join()
	standby.AwaitStatus("the standby is no longer elected", func(s *pb.Status) bool { return !slices.Contains(ReasonsOf(s.GetWarnings()), "ADDRESSES_TAKEN") })
	Equal(t, "the role of the one that is ahead", active.Status().GetPair().GetRole(), isActive)
	Equal(t, "the standby's promotions", strings.Count(standby.Agent.Output(), "now active"), promotions)
}

func TestWhatBothKernelsRefuseMovesNoRole(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		Check(t, m.Lab.Gateway.SetSysctl("net/ipv6/conf/wan0/disable_ipv6", "1"))
	}
	active, _ := p.Start()
	Reads(t, "the uplink", active.Status().GetUplink().GetReason(), "KERNEL_REFUSED")
	outlasts(t, 2*time.Second)
	Omits(t, active.Other().Agent.Output()+active.Agent.Output(), "the peer can serve more")
}

func TestTheCloudIsToldOfTheWinnerOfASplitAndOfAStop(t *testing.T) {
	p := newPair(t)
	calls := filepath.Join(p.Members[0].Dir, "calls")
	for _, m := range p.Members {
		hook := m.File("hook", fmt.Sprintf("#!/bin/sh\nsleep 0.3\necho $1 %d >>%s.$1\n", m.Number, calls))
		Check(t, os.Chmod(hook, 0o755))
		m.Join("--on-role", hook)
	}
	last := func(role string) string {
		text, _ := os.ReadFile(calls + "." + role)
		return LastLines(string(text), 2)
	}
	pointsAt := func(m *Member) {
		EventuallyEqual(t, "the last call", func() (string, string) { return last("active"), fmt.Sprintln("active", m.Number) })
	}
	active, _ := p.Settles()
	active.Apply(Floating)
	active, standby := p.Settles()
	pointsAt(active)

	mendWAN, mendSync := p.CutPath(1), p.CutPath(0)
	pointsAt(standby)
	mendSync()
	mendWAN()
	active, _ = p.Settles()
	pointsAt(active)

	active.Stop()
	text, err := os.ReadFile(calls + ".standby")
	Check(t, err)
	Equal(t, "how often the stopped one was a standby", strings.Count(string(text), fmt.Sprint("standby ", active.Number)), 2)
}

func TestAnOwnAddressThatComesLateStillCarriesTheGatewaysOwnFlows(t *testing.T) {
	p := newPair(t)
	alone, other := p.Start()
	other.Die()
	alone.Die()
	alone.Boot()
	_, own, _ := lab.OwnAddresses(alone.Number)
	alone.IP(fmt.Sprintf("address delete %s/24 dev wan0", own))
	alone.Join()
	Eventually(t, "it has the floating address", func() bool { return strings.Contains(alone.Run("ip", "address"), "203.0.113.10/24") })

	alone.IP(fmt.Sprintf("address add %s/24 dev wan0\nroute replace default via 203.0.113.1", own))
	Eventually(t, "its flows leave from its own address", func() bool {
		return strings.Contains(alone.Run("ip", "route", "get", "198.51.100.7"), "src "+own.String())
	})
	Eventually(t, "so do its advertisements", func() bool {
		conf, _ := os.ReadFile(alone.Socket + ".pair/keepalived.conf")
		return strings.Contains(string(conf), "unicast_src_ip "+own.String())
	})
	Mentions(t, alone.Run("ip", "address"), "203.0.113.10/24")
}

func TestAWriteThroughTheStandbyCannotLockItsCallerOut(t *testing.T) {
	p := newPair(t)
	_, standby := p.Start()
	operator := p.CA.Issue("operator")
	_, own, _ := lab.OwnAddresses(standby.Number)
	file := standby.File("closed.yaml", InManual(t, "pair.md", "Give it a spec", "yaml")+"firewall: {default_local: drop}\n")
	apply := exec.Command("gwagent", "apply", "-f", file, "--address", own.String()+":7443", "--tls-ca", p.CA.File, "--tls-cert", operator.Cert, "--tls-key", operator.Key)
	Mentions(t, Spawn(t, p.Outside.Namespace, apply).Exits(1), "would cut off this caller")
	standby.CLI("apply", "-f", file).Exits(0)
}

func TestWithTheFlowSyncBlockedBothSaySo(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start()
	standby.Run("nft", "table inet cloud { chain in { type filter hook input priority -10; udp dport 3780 drop; }; }")
	for _, m := range p.Members {
		Mentions(t, m.WarnsOf("PEER_OUT_OF_SYNC"), "UDP 3780")
		Equal(t, "in sync", m.Status().GetPair().GetInSync(), false)
	}
	standby.Run("nft", "delete table inet cloud")
	active.StopsWarning()
	p.Settles()
}

func TestAVMThatOnceServedAloneJoinsAsTheStandby(t *testing.T) {
	p := newPair(t)
	active, spare := p.Start(SSHToA)
	want := active.Spec().GetSpec()
	spare.Die()
	spare.LoseDisk()
	spare.Boot()
	spare.Start()
	spare.Apply()
	spare.Die()
	spare.Boot()
	spare.Join()

	stays, _ := agree(p)
	Equal(t, "the active", stays.Number, active.Number)
	Equal(t, "the spec", stays.Spec().GetSpec(), want)
	Equal(t, "the standby's addresses", len(spare.FloatingAddresses()), 0)
}
