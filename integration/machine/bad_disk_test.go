package machine

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var noProbes = &pb.Dhcp{Probe: new(false)}

// fault fails one call to the disk, or every call from that one on.
type fault struct {
	calls, first atomic.Int32
	lasts        atomic.Bool
}

func (f *fault) fails() bool {
	call := f.calls.Add(1)
	first := f.first.Load()
	return first > 0 && (call == first || call > first && f.lasts.Load())
}

func (f *fault) arm(nth int32, lasts bool) {
	f.calls.Store(0)
	f.lasts.Store(lasts)
	f.first.Store(nth)
}

func (f *fault) disarm() (struck bool) { return f.calls.Load() >= f.first.Swap(0) }

// Each call of a save fails in turn: of one that edits the file, and of one that has to replace it.
func TestOKMeansStoredWhereverASaveFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ replaces, lasts bool }{
		"once, in an edit": {}, "for a while, from an edit on": {lasts: true}, "once, in a replacement": {replaces: true},
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			var disk fault
			gw.StartWithFaultyDisk(disk.fails)
			apply := func(s *pb.Spec) error {
				_, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: s})
				return err
			}
			closed, open := NewSpec(SSHToB), NewSpec(SSHToB, SSHToA)
			const sequels = 3
			for trial := int32(0); ; trial++ {
				nth := 1 + trial/sequels
				Check(t, apply(closed))
				if c.replaces {
					Check(t, os.Truncate(filepath.Join(gw.StateDir, "spec.db"), 5000))
				}
				disk.arm(nth, c.lasts)
				if apply(open) == nil {
					Equal(t, "whether a call of a write that succeeded had failed", disk.disarm(), false)
					Equal(t, "whether several calls were tried", nth > 3, true)
					return
				}
				Equal(t, "the spec after the refusal", gw.Spec().GetSpec(), closed)
				if c.lasts {
					Mentions(t, gw.WarnsOf("SPEC_STORE_FAILING"), "input/output error")
					Equal(t, "whether the old spec is refused too", apply(closed) != nil, true)
				}
				disk.disarm()

				want := closed
				switch trial % sequels {
				case 0:
					gw.StopsWarning() // with no write at all
				case 1:
					Check(t, apply(closed))
				case 2:
					want = NewSpec(SSHToB, ForwardOnPort(80))
					gw.Update(Upserting(ForwardOnPort(80)))
				}
				gw.Agent.Kill()
				gw.StartWithFaultyDisk(disk.fails)
				Equal(t, fmt.Sprint("the spec after a failure of call ", nth), gw.Spec().GetSpec(), want)
			}
		})
	}
}

func TestAStopTakesARefusedWriteOffTheDisk(t *testing.T) {
	gw := NewGateway(t)
	var disk fault
	gw.StartWithFaultyDisk(disk.fails)
	gw.Apply(SSHToB)
	disk.arm(0, false)
	gw.Apply(SSHToB, ForwardOnPort(80))
	disk.arm(disk.calls.Load(), true) // from the last sync of such a write on
	_, err := gw.API.Update(Patiently(t), Upserting(SSHToA))
	Mentions(t, fmt.Sprint(err), "input/output error")
	failures := disk.calls.Load()
	Eventually(t, "the agent has tried again", func() bool { return disk.calls.Load() > failures+2 })

	disk.disarm()
	gw.Stop()
	gw.Start()
	Equal(t, "the spec", gw.Spec().GetSpec(), NewSpec(SSHToB, ForwardOnPort(80)))
}

func TestALostSpecIsReportedAndNotReplacedByTheInitialOne(t *testing.T) {
	gw := NewGateway(t)
	Check(t, os.Mkdir(gw.StateDir, 0o700))
	Check(t, os.Chown(gw.StateDir, int(Nobody.Uid), int(Nobody.Gid)))
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0) // which must not make the directory look used
	initial := gw.File("initial.yaml", "uplink: {interface: wan0}")
	gw.Start("--initial-spec", initial)
	Equal(t, "the generation", gw.Spec().GetGeneration(), 1)
	gw.Apply(SSHToB)
	file := filepath.Join(gw.StateDir, "spec.db")

	// A write that changes nothing stores the spec again.
	Check(t, os.Remove(file))
	gw.Apply(SSHToB)
	gw.Agent.Kill()
	gw.Start("--initial-spec", initial)
	Equal(t, "the spec", gw.Spec().GetSpec(), NewSpec(SSHToB))

	gw.Stop()
	Check(t, os.Remove(file))
	for range 2 {
		gw.Start("--initial-spec", initial)
		Equal(t, "the warnings", ReasonsOf(gw.Status().GetWarnings()), []string{"SPEC_LOST"})
		gw.Stop()
	}
}

func TestLostLeasesAreReportedBeforeTheFirstWriteAfterAnUpgrade(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		gw := NewGateway(t)
		addEverythingsLinks(gw)
		restoreRelease(gw, release)
		gw.Start()
		gw.Stop()
		Check(t, os.Remove(filepath.Join(gw.StateDir, "leases.db")))
		gw.Start()
		gw.WarnsOf("LEASES_LOST")
	})
}

func TestEveryLeaseThatIsAcknowledgedIsStoredWhereverASaveFails(t *testing.T) {
	gw := NewGateway(t)
	var disk fault
	gw.StartWithFaultyDisk(disk.fails)
	gw.Apply(noProbes)
	crowd := gw.Host(MacA).Script()
	for nth, struck := 1, true; struck; nth++ {
		disk.arm(int32(nth), false)
		crowd.Lease(AsStranger(2 * nth))
		struck = disk.disarm()
		crowd.Lease(AsStranger(2*nth + 1))
		acknowledged := gw.Leases()
		Equal(t, "the number of leases", len(acknowledged), 2*nth)

		gw.Agent.Kill()
		gw.StartWithFaultyDisk(disk.fails)
		Equal(t, fmt.Sprint("the leases after a failure of call ", nth), gw.Leases(), acknowledged)
		Equal(t, "the warnings", ReasonsOf(gw.Status().GetWarnings()), nil)
	}
}

func TestTheAgentKnowsItsAddressesWhereverASaveFails(t *testing.T) {
	gw := NewGateway(t)
	var disk fault
	gw.StartWithFaultyDisk(disk.fails)
	gw.Apply(LateNetwork)
	for nth, struck := int32(1), true; struck; nth++ {
		disk.arm(nth, false)
		gw.AddLink("lan1", LateMAC)
		gw.Converges()
		gw.StopsWarning()
		struck = disk.disarm()

		gw.Agent.Kill()
		gw.StartWithFaultyDisk(disk.fails)
		gw.Apply()
		Equal(t, fmt.Sprint("the addresses after a failure of call ", nth), gw.AddressLines(), []string{"lan0 10.77.0.1/24", "wan0 203.0.113.10/24"})
		gw.IP("link delete lan1")
		gw.Apply(LateNetwork)
	}
}

func TestOnAReadOnlyDiskTheGatewayServesAndRefusesWrites(t *testing.T) {
	gw := NewGateway(t)
	gw.MountStateDir()
	gw.Start()
	gw.Apply(Reserved("db", MacA, "10.77.0.20"), SSHToDB)
	a := gw.Host(MacA).Script()
	address := a.Lease().Address()
	a.At(address.String()).Serve("A", TCP, ":22")
	stored := gw.Spec()
	gw.Stop()

	Check(t, unix.Mount("", gw.StateDir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	Check(t, gw.Lab.RebootGateway())
	gw.Start()
	Mentions(t, gw.WarnsOf("SPEC_STORE_FAILING"), "read-only file system")
	Mentions(t, gw.WarnsOf("LEASE_STORE_FAILING"), "read-only file system")
	gw.Converges()
	Reads(t, "the forward's target", gw.Outside.Reaches(TCP, PublicSSH).Name, "A")
	a.Acked(lab.Renew(address, GatewayIP))
	Equal(t, "its name", a.Resolve(GatewayIP, "db.priv"), []string{"10.77.0.20"})
	_, err := gw.API.Update(Patiently(t), Upserting(SSHToB))
	Mentions(t, fmt.Sprint(err), "read-only file system")
	Equal(t, "the spec", gw.Spec(), stored)

	Check(t, unix.Mount("", gw.StateDir, "", unix.MS_REMOUNT, ""))
	gw.Update(Upserting(SSHToB))
	gw.Host(MacB).Script().Lease()
	gw.StopsWarning()
}

// A damage spoils the file at a path.
type damage func(t *testing.T, path string)

func editing(edit func(content []byte) []byte) damage {
	return func(t *testing.T, path string) {
		content, err := os.ReadFile(path)
		Check(t, err)
		Check(t, os.WriteFile(path, edit(content), 0))
	}
}

// someDamages draws among a file's first pages. Its own package tries every flip near the start of each.
func someDamages(random *rand.Rand) map[string]damage {
	const pages = 10
	size := os.Getpagesize()
	damages := map[string]damage{
		"deleted":   func(t *testing.T, path string) { Check(t, os.Remove(path)) },
		"forbidden": func(t *testing.T, path string) { Check(t, os.Chmod(path, 0)) },
	}
	for page := range pages {
		at := page * size
		for range 2 {
			bit := 8*at + random.IntN(8*96)
			damages[fmt.Sprint("bit ", bit, " flipped")] = editing(func(b []byte) []byte {
				b[bit/8%len(b)] ^= 1 << (bit % 8)
				return b
			})
		}
		damages[fmt.Sprint("page ", page, " zeroed")] = editing(func(b []byte) []byte {
			clear(b[at%len(b):][:size])
			return b
		})
		end := at + random.IntN(size)
		damages[fmt.Sprint("cut at ", end)] = editing(func(b []byte) []byte { return b[:min(end, len(b))] })
	}
	return damages
}

func TestAfterAnyDamageTheAgentHasEverythingOrSaysWhatIsLost(t *testing.T) {
	t.Parallel()
	for file, losses := range map[string][]string{
		"spec.db": {"SPEC_UNREADABLE", "SPEC_LOST"}, "leases.db": {"LEASES_LOST"}, "kernel.db": {"LEDGER_PROBLEM"},
	} {
		t.Run(file, func(t *testing.T) {
			gw := Start(t, noProbes, SSHToA, ThreeMore)
			crowd := gw.Host(MacA).Script()
			for n := range 70 {
				crowd.Lease(AsStranger(n))
				gw.Update(Upserting(ForwardOnPort(3000 + n)))
			}
			gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{SSHToA.GetName()}}})
			spec := gw.Spec()
			leases := gw.Leases()
			gw.Stop()
			intact := filepath.Join(gw.Dir, "intact")
			gw.Run("cp", "-a", gw.StateDir, intact)

			outcomes := map[bool]int{}
			for name, spoil := range someDamages(Seeded(t)) {
				spoil(t, filepath.Join(gw.StateDir, file))
				gw.Start()
				warnings := ReasonsOf(gw.Status().GetWarnings())
				saysLost := len(warnings) > 0 && slices.Contains(losses, warnings[0])
				outcomes[saysLost]++
				if !saysLost {
					Equal(t, name+": the warnings", warnings, nil)
					Equal(t, name+": the spec", gw.Spec(), spec)
					Equal(t, name+": the leases", gw.Leases(), leases)
				}

				// Either way it takes writes and leases, and keeps those.
				gw.Apply(noProbes, ThreeMore, ExtraAddresses("203.0.113.14"))
				crowd.Lease(AsStranger(99))
				written := gw.Spec()
				leased := gw.Leases()
				if peak := gw.Agent.PeakMiB(); peak > 200 {
					t.Errorf("%s: the agent has taken %.0f MiB", name, peak)
				}
				gw.Agent.Kill()
				gw.Start()
				Equal(t, name+": the warnings after a restart", ReasonsOf(gw.Status().GetWarnings()), nil)
				Equal(t, name+": the spec after a restart", gw.Spec(), written)
				Equal(t, name+": the leases after a restart", gw.Leases(), leased)
				gw.Agent.Kill()
				gw.Run("sh", "-ec", `rm -r "$1" && cp -a "$2" "$1" && ip address delete 203.0.113.14/32 dev wan0`, "sh", gw.StateDir, intact)
			}
			Equal(t, "whether the agent both survived damage and reported it", len(outcomes), 2)
		})
	}
}
