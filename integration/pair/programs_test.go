package pair

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestRunSaysWhatAPairLacks(t *testing.T) {
	m := newPair(t).Members[0]
	fails := func(cmd *exec.Cmd) string { return Spawn(t, m.Lab.Gateway, cmd).Exits(1) }
	withoutPrograms := m.Daemon(m.PairFlags()...)
	withoutPrograms.Env = append(withoutPrograms.Env, "PATH=/nowhere")
	Mentions(t, fails(withoutPrograms), "install keepalived and conntrackd")
	Mentions(t, fails(m.Daemon("--peer", "192.0.2.2")), "--peer needs --listen")
	Mentions(t, fails(m.Daemon(m.PairFlags("gateway-b")...)), "gateway-b", "such as 192.0.2.2")
	Mentions(t, fails(m.Daemon(m.PairFlags("192.0.2.1")...)), "this machine's own address")
	Mentions(t, fails(m.Daemon(append(m.PairFlags(), "--on-role", "/nowhere")...)), "--on-role")

	alone := m.Daemon()
	alone.Env = append(alone.Env, "PATH=/nowhere")
	m.Attach(Spawn(t, m.Lab.Gateway, alone))
	m.Apply()
	m.Converges()
}

func TestAProgramThatDiesIsStartedAgain(t *testing.T) {
	s, active, standby := startSite(t)
	for _, program := range []string{"conntrackd", "keepalived"} {
		for _, m := range []*Member{standby, active} {
			killed := m.Agent.Child(program)
			m.Agent.KillChild(program)
			m.AwaitStatus("the status tells of "+program, func(s *pb.Status) bool {
				return slices.ContainsFunc(s.GetWarnings(), func(w *pb.Warning) bool {
					return w.GetReason() == "PAIR_PROGRAM_FAILED" && strings.HasPrefix(w.GetMessage(), program)
				})
			})
			Eventually(t, program+" runs again", func() bool { return !slices.Contains([]int{0, killed}, m.Agent.Child(program)) })
			s.Settles()
			s.goesOn()
		}
	}
	active, standby = s.Settles()
	active.Die()
	standby.Takes(isActive)
	s.isServed()
}

func TestTheOperatorsProgramHearsOfEachRoleAndIsTriedAgain(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		hook := m.File("hook", fmt.Sprintf("#!/bin/sh\ncd %s\n[ -e broken ] && { echo no credentials; exit 1; }\necho $1 >>roles\n", m.Dir))
		Check(t, os.Chmod(hook, 0o755))
		m.Join("--on-role", hook)
	}
	hears := func(m *Member, want string) {
		EventuallyEqual(t, "the roles", func() (string, string) {
			roles, _ := os.ReadFile(filepath.Join(m.Dir, "roles"))
			return strings.Join(strings.Fields(string(roles)), " "), want
		})
	}
	active, _ := p.Settles()
	active.Apply(Floating)
	active, standby := p.Settles()
	hears(active, "standby active")
	hears(standby, "standby")

	broken := standby.File("broken", "")
	active.CLI("handover").Exits(0)
	Mentions(t, standby.WarnsOf("PAIR_PROGRAM_FAILED"), "--on-role", "no credentials")
	Check(t, os.Remove(broken))
	hears(active, "standby active standby")
	hears(standby, "standby active")
}

func TestOnePathIsEnoughAlsoInIPv6(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		_, _, peer := lab.OwnAddresses(m.Other().Number)
		m.Start(m.PairFlags(peer.String())...)
	}
	active, _ := p.Settles()
	active.Apply(Floating, SSHToA, FromYAML("firewall: {default_local: drop}"))
	host := p.Host(MacA).At("10.77.0.20")
	host.Serve("a", TCP, ":22")
	p.Outside.Serve("peer", TCP, ":80")
	host.Reaches(TCP, "198.51.100.7:80")
	session, _ := host.Connect(TCP, "198.51.100.7:80")
	active, standby := p.Settles()
	hasFlow(standby, "dport=80")

	active.Die()
	standby.Takes(isActive)
	Echoes(t, session, 20_000)
}

// hasFlow waits until the standby's conntrackd has been told of one.
func hasFlow(standby *Member, word string) {
	standby.T.Helper()
	Eventually(standby.T, "the standby has the flow", func() bool { return strings.Contains(standby.CopiedFlows(), word) })
}

func TestWithVRRPBlockedOneIsActiveAndBothSayWhy(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start()
	active.Run("nft", "table inet cloud { chain in { type filter hook input priority -10; meta l4proto 112 drop; }; }")
	standby.Run("nft", "table inet cloud { chain in { type filter hook input priority -10; meta l4proto 112 drop; }; }")
	Mentions(t, active.WarnsOf("ELECTION_BLOCKED"), "protocol 112")
	standby.WarnsOf("ELECTION_BLOCKED")
	Equal(t, "the standby's addresses", len(standby.FloatingAddresses()), 0)
	Omits(t, standby.Agent.Output(), "now active")
}

func TestStatusAndMetricsShowTheRoleThePeerAndTheLag(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		m.Join("--metrics-listen", MetricsAddress)
	}
	active, _ := p.Settles()
	active.Apply(Floating)
	active, standby := p.Settles()
	peer, _, _ := lab.OwnAddresses(standby.Number)
	Mentions(t, active.CLI("status").Exits(0), "active", peer.String(), "in sync")
	Mentions(t, active.Scrape(), "gwagent_pair_active 1", "gwagent_pair_peer_reachable 1", "gwagent_pair_in_sync 1", `gwagent_pair_lag{kind="leases"} 0`)
	Mentions(t, standby.Scrape(), "gwagent_pair_active 0", "gwagent_converged 1")
	for _, m := range p.Members {
		Equal(t, "the warnings", ReasonsOf(m.Status().GetWarnings()), nil)
		Omits(t, m.Agent.Output(), "level=ERROR", "PEER_OUT_OF_SYNC")
	}

	standby.Stop()
	active.WarnsOf("PEER_UNREACHABLE")
	active.Update(Upserting(ForwardOnPort(80)))
	active.Update(Upserting(ForwardOnPort(81)))
	Eventually(t, "the lag shows", func() bool { return strings.Contains(active.Scrape(), `gwagent_pair_lag{kind="generations"} 2`) })
	Mentions(t, active.Scrape(), "gwagent_pair_peer_reachable 0", "gwagent_pair_in_sync 0")
	Equal(t, "the repairs that renewing the addresses has caused", active.Status().GetActivity().GetDriftRepairs(), 0)
}

func TestTheGatewaysOwnFlowsNeverLeaveFromAFloatingAddress(t *testing.T) {
	p := newPair(t)
	active, _ := p.Start(Masqueraded)
	p.Outside.Serve("peer", TCP, ":80")
	_, own, own6 := lab.OwnAddresses(active.Number)
	for address, want := range map[string]string{"198.51.100.7:80": own.String(), Peer6 + ":80": own6.String()} {
		answer, err := active.Lab.Gateway.Call(Patiently(t), "tcp", address)
		Check(t, err)
		Reads(t, "the source", answer.From.Addr(), want)
	}
}
