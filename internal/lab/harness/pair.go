package harness

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// PairPrograms are the packages that a pair needs.
const PairPrograms = "keepalived conntrackd"

// Floating is the part of a spec that makes it a pair's.
var Floating = &pb.Uplink{Primary: "203.0.113.10", Addresses: []string{"203.0.113.10/24", "2001:db8::10/64"}}

// Pair is two gateways in the lab that [lab.Pair] draws.
type Pair struct {
	T       testing.TB
	Lab     *lab.Pair
	CA      *testca.CA
	Outside *Host
	Members [2]*Member
}

// Member is one gateway of a Pair.
type Member struct {
	*Gateway
	pair    *Pair
	Number  int
	machine lab.Machine
}

// NewPair boots both machines, with no agent yet.
func NewPair(t testing.TB) *Pair {
	t.Helper()
	l, err := lab.NewPair()
	Check(t, err)
	t.Cleanup(l.Close)
	p := &Pair{T: t, Lab: l, CA: testca.New(t), Outside: newHost(t, l.Outside)}
	p.Outside.ServeDNS(lab.Resolver)
	for number := range p.Members {
		m := &Member{Gateway: gatewayIn(t, new(*l.Lab)), pair: p, Number: number}
		m.Outside = p.Outside
		m.Boot()
		p.Members[number] = m
	}
	return p
}

// Start starts both agents, applies NewSpec(Floating, parts...), and waits until they have settled.
func (p *Pair) Start(parts ...proto.Message) (active, standby *Member) {
	p.T.Helper()
	for _, m := range p.Members {
		m.Join()
	}
	active, _ = p.Settles()
	active.Apply(append(parts, Floating)...)
	return p.Settles()
}

// Settles waits until one is active and the other its standby, in sync, and each has the generation that the other had.
// While writes go on, two statuses may never show the same one.
func (p *Pair) Settles() (active, standby *Member) {
	p.T.Helper()
	var seen [2]*pb.Status
	var goal uint64 // the later generation, when they were first in sync
	settled := false
	defer func() {
		for _, s := range seen {
			if !settled {
				p.T.Logf("generation %d; %v; %v", s.GetGeneration(), s.GetPair(), s.GetWarnings())
			}
		}
	}()
	Eventually(p.T, "the pair settles", func() bool {
		active, standby = nil, nil
		for i, m := range p.Members {
			seen[i] = m.Status()
			switch pair := seen[i].GetPair(); {
			case !pair.GetInSync() || pair.GetGenerationsBehind()+pair.GetLeasesBehind() > 0:
			case pair.GetRole() == pb.Role_ROLE_ACTIVE:
				active = m
			default:
				standby = m
			}
		}
		if active == nil || standby == nil {
			return false
		}
		first, second := seen[0].GetGeneration(), seen[1].GetGeneration()
		goal = cmp.Or(goal, max(first, second))
		settled = min(first, second) >= goal
		return settled
	})
	return active, standby
}

// Other returns the member's peer.
func (m *Member) Other() *Member { return m.pair.Members[1-m.Number] }

// Host adds a host with no address to the LAN.
func (p *Pair) Host(mac string) *Host {
	p.T.Helper()
	return p.Members[0].Host(mac)
}

// Boot gives the member a fresh machine, with its disk as it was.
func (m *Member) Boot() {
	m.T.Helper()
	var err error
	m.machine, err = m.pair.Lab.Boot(m.Number)
	Check(m.T, err)
	m.Lab.Gateway = m.machine.Namespace
}

// PairFlags make the agent one of the pair, with the given paths to the peer or else two.
func (m *Member) PairFlags(peers ...string) []string {
	sync, wan, wan6 := lab.OwnAddresses(m.Number)
	if peers == nil {
		peerSync, peerWAN, _ := lab.OwnAddresses(1 - m.Number)
		peers = []string{peerSync.String(), peerWAN.String()}
	}
	return append(m.ListenFlags(m.pair.CA, sync.String(), wan.String(), wan6.String()), "--peer", strings.Join(peers, ","))
}

// Join starts the agent as one of the pair.
func (m *Member) Join(flags ...string) {
	m.T.Helper()
	m.Start(append(m.PairFlags(), flags...)...)
}

// Die is a power cut: the peer hears no goodbye.
func (m *Member) Die() {
	m.T.Helper()
	if !m.Agent.Exited() {
		m.Agent.Freeze()
	}
	Check(m.T, m.machine.Silence())
	m.Agent.Kill()
}

// LoseDisk empties the state directory of an agent that does not run.
func (m *Member) LoseDisk() { Check(m.T, os.RemoveAll(m.StateDir)) }

// Unplug takes the carrier from one of the member's links.
func (m *Member) Unplug(link string) (mend func()) {
	m.T.Helper()
	segment := map[string]*lab.Switch{"wan0": m.Lab.WAN, "lan0": m.Lab.LAN, "sync0": m.pair.Lab.Sync}[link].Namespace()
	near, err := m.machine.Netlink.LinkByName(link)
	Check(m.T, err)
	port := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: near.Attrs().ParentIndex}}
	Check(m.T, segment.Netlink.LinkSetDown(port))
	return func() { Check(m.T, segment.Netlink.LinkSetUp(port)) }
}

// CutPath has a switch drop all that the two send each other on path 0 or 1.
func (p *Pair) CutPath(path int) (mend func()) {
	p.T.Helper()
	in := []*lab.Switch{p.Lab.Sync, p.Lab.WAN}[path].Namespace()
	own := []string{"192.0.2.1-192.0.2.2", "203.0.113.11-203.0.113.12"}[path]
	run(p.T, in, "nft", fmt.Sprintf("table bridge cut { chain cut { type filter hook forward priority 0; ip saddr %s ip daddr %[1]s drop; }; }", own))
	return func() { run(p.T, in, "nft", "delete table bridge cut") }
}

// Takes waits until the member has a role.
func (m *Member) Takes(role pb.Role) *pb.Status {
	m.T.Helper()
	return m.AwaitStatus(fmt.Sprint("member ", m.Number, " has ", role), func(s *pb.Status) bool { return s.GetPair().GetRole() == role })
}

// FloatingAddresses returns those that the member's machine has, as "link address/len".
func (m *Member) FloatingAddresses() []string {
	m.T.Helper()
	sync, wan, wan6 := lab.OwnAddresses(m.Number)
	return slices.DeleteFunc(m.AddressLines(), func(line string) bool {
		address, _, _ := strings.Cut(strings.Fields(line)[1], "/")
		return address == sync.String() || address == wan.String() || address == wan6.String()
	})
}

// CopiedFlows lists those of the peer's flows that the member's conntrackd holds ready.
func (m *Member) CopiedFlows() string {
	m.T.Helper()
	return m.Run("sh", "-c", `cd "$0.pair" && conntrackd -C conntrackd.conf -e`, m.Socket)
}
