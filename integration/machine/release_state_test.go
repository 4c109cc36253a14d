package machine

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// releasesDir is the one list of releases. It has a directory for each, named after its
// commit, with the state that its agent stored and what its API said about that state.
const releasesDir = "testdata/releases"

var stateFiles = []string{"spec.db", "leases.db", "kernel.db"}

// forEachRelease runs a subtest for each release.
func forEachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Parallel()
	releases, err := os.ReadDir(releasesDir)
	Check(t, err)
	if len(releases) == 0 {
		t.Fatal("there are no releases")
	}
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) { test(t, release.Name()) })
	}
}

// recording is what a release's API said about the state that it stored.
type recording struct {
	spec   *pb.GetSpecResponse
	status *pb.Status
	leases *pb.ListLeasesResponse
}

func (r *recording) files() map[string]proto.Message {
	return map[string]proto.Message{"spec.json": r.spec, "status.json": r.status, "leases.json": r.leases}
}

// restoreRelease gives a gateway with no agent yet the state directory of a release.
func restoreRelease(gw *Gateway, release string) *recording {
	gw.T.Helper()
	Check(gw.T, os.Mkdir(gw.StateDir, 0o700))
	Check(gw.T, os.Chown(gw.StateDir, int(Nobody.Uid), int(Nobody.Gid)))
	for _, name := range stateFiles {
		path := filepath.Join(gw.StateDir, name)
		Check(gw.T, os.WriteFile(path, readRecorded(gw.T, release, name), 0o600))
		Check(gw.T, os.Chown(path, int(Nobody.Uid), int(Nobody.Gid)))
	}
	r := &recording{&pb.GetSpecResponse{}, &pb.Status{}, &pb.ListLeasesResponse{}}
	for name, message := range r.files() {
		Check(gw.T, protojson.Unmarshal(readRecorded(gw.T, release, name), message))
	}
	return r
}

func readRecorded(t testing.TB, release, name string) []byte {
	t.Helper()
	file, err := os.Open(filepath.Join(releasesDir, release, name+".gz"))
	Check(t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	Check(t, err)
	content, err := io.ReadAll(unpacked)
	Check(t, err)
	return content
}

// hasItsGenerationInTheHistory takes the spec that a release stored, and a gateway that has had one write since.
func hasItsGenerationInTheHistory(gw *Gateway, stored *pb.GetSpecResponse) {
	gw.T.Helper()
	history, err := gw.API.ListRevisions(Patiently(gw.T), &pb.ListRevisionsRequest{})
	Check(gw.T, err)
	Equal(gw.T, "the history before that write", history.GetRevisions()[1:], []*pb.Revision{{Generation: stored.GetGeneration()}})
	earlier, err := gw.API.GetSpec(Patiently(gw.T), &pb.GetSpecRequest{Generation: stored.GetGeneration()})
	Check(gw.T, err)
	Equal(gw.T, "the spec before that write", earlier, stored)
}

func TestTheStateOfEachReleaseOpensWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		gw := NewGateway(t)
		addEverythingsLinks(gw)
		want := restoreRelease(gw, release)
		a := gw.Host(MacA).At("10.77.0.20").At("fd77::20")
		findsEverything := func() {
			t.Helper()
			holdsRecording(gw, want)
			carriesTheRecordedForwards(gw, a)
		}

		gw.Start()
		findsEverything()
		gw.Agent.Kill() // whatever opening the files did to them must be complete
		gw.Start()
		findsEverything()

		// The first write may be the one that changes a file's format.
		request := Upserting(&pb.Forward{Name: "added", PublicPort: "2999", Reservation: "db"})
		request.Delete = &pb.ResourceNames{Forwards: []string{"many100"}}
		request.ExpectedGeneration = new(want.spec.GetGeneration())
		request.StoreId = want.spec.GetStoreId()
		gw.Update(request)
		hasItsGenerationInTheHistory(gw, want.spec)
		gw.Host("02:77:00:00:00:0e").Script().Take(IP("10.77.0.170"))

		want.spec.Generation++
		want.spec.Spec = updated(want.spec.GetSpec(), request)
		want.status.Forwards = append(
			slices.DeleteFunc(want.status.Forwards, func(f *pb.ForwardStatus) bool { return f.GetName() == "many100" }),
			&pb.ForwardStatus{Name: "added", State: pb.State_STATE_APPLIED, PublicIp: "203.0.113.10", TargetIp: "10.77.0.20"})
		want.leases.Leases = append(want.leases.Leases, gw.LeasesIn("10.77.0.170")...)
		findsEverything()

		gw.Agent.Kill()
		gw.Start()
		findsEverything()

		gw.Stop()
		Check(t, gw.Lab.RebootGateway())
		gw.AddLink("lan1", LateMAC)
		Check(t, gw.Lab.AddGatewayIPv6())
		gw.Start()
		findsEverything()

		c := gw.Host(MacC)
		c.Script().Acked(lab.Renew(IP("10.77.0.120"), GatewayIP))
		Equal(t, "the address of a host's stored name", a.Resolve(GatewayIP, "laptop.app.internal"), []string{"10.77.0.120"})
	})
}

// The first write may be the one that changes a file's format. This kills the agent at
// each of that write's disk syncs in turn, until the write gets through them all.
func TestTheStateOfEachReleaseSurvivesAKillInTheFirstWrite(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		gw := NewGateway(t)
		addEverythingsLinks(gw)
		request := Upserting(&pb.Forward{Name: "added", PublicPort: "2999", Reservation: "db"})
		for fatalSync := int32(1); ; fatalSync++ {
			Check(t, os.RemoveAll(gw.StateDir))
			want := restoreRelease(gw, release)
			written := &pb.GetSpecResponse{
				Spec: updated(want.spec.GetSpec(), request), Generation: want.spec.GetGeneration() + 1, StoreId: want.spec.GetStoreId(),
			}
			disk := gw.StartWithDisk()
			gw.Status() // it is ready
			agent := gw.Agent
			var syncs atomic.Int32
			disk.OnSync(func() {
				if syncs.Add(1) == fatalSync {
					agent.Kill()
				}
			})
			_, err := gw.API.Update(Patiently(t), request)
			agent.Kill()

			gw.Start()
			if err == nil || gw.Spec().GetGeneration() != want.spec.GetGeneration() {
				want.spec = written
			}
			Equal(t, "the spec after the kill", gw.Spec(), want.spec)
			Equal(t, "the reservations", places(gw.Status()).Reservations, places(want.status).Reservations)
			Equal(t, "the leases", storedParts(gw.LeasesIn("")), storedParts(want.leases.GetLeases()))

			// Nothing that the kill left behind gets in the way of the next attempt.
			gw.Update(request)
			gw.Agent.Kill()
			gw.Start()
			Equal(t, "the spec after the write is repeated", gw.Spec(), written)
			gw.Agent.Kill()
			if err == nil || syncs.Load() < fatalSync {
				Check(t, err)
				Equal(t, "whether any write was killed", fatalSync > 1, true)
				return
			}
		}
	})
}

// holdsRecording compares the spec, the pins, the targets and the leases with a recording.
func holdsRecording(gw *Gateway, want *recording) {
	gw.T.Helper()
	Equal(gw.T, "the spec, its generation and its store", gw.Spec(), want.spec)
	Equal(gw.T, "the resources", places(gw.Status()), places(want.status))
	Equal(gw.T, "the leases", storedParts(gw.LeasesIn("")), storedParts(want.leases.GetLeases()))
	aside, err := filepath.Glob(filepath.Join(gw.StateDir, "*.bad"))
	Check(gw.T, err)
	Equal(gw.T, "the files set aside", aside, nil)
}

// carriesTheRecordedForwards sends a packet through the first forward, the last, and one in each record between.
func carriesTheRecordedForwards(gw *Gateway, db *Host) {
	gw.T.Helper()
	arrivesAt := func(p Probe, want string) {
		gw.T.Helper()
		Reads(gw.T, "the target of "+p.To.String(), db.Receives(p).To, want)
	}
	arrivesAt(gw.Outside.Send(TCP, "203.0.113.10:2023"), "10.77.0.20:22")
	arrivesAt(gw.Outside.SendFrom(lab.Peer6.String(), TCP, "[2001:db8::11]:2023"), "[fd77::20]:22")
	for _, n := range []int{0, 70, 140, 199} {
		arrivesAt(gw.Outside.Send(UDP, fmt.Sprint("203.0.113.10:", 3000+n)), fmt.Sprint("10.77.0.20:", 3000+n))
	}
}

// placed is the state and the addresses of each resource, as lines.
type placed struct{ Networks, Reservations, Forwards, StaticNATs, Rules []string }

func places(s *pb.Status) (p placed) {
	for _, n := range s.GetNetworks() {
		p.Networks = append(p.Networks, fmt.Sprintln(n.GetName(), n.GetState(), n.GetReason(), n.GetInterface(), n.GetNatAddresses()))
	}
	for _, r := range s.GetReservations() {
		p.Reservations = append(p.Reservations, fmt.Sprintln(r.GetName(), r.GetState(), r.GetReason(), r.GetNetwork(),
			r.GetEffectiveIp(), r.GetEffectiveIpv6(), r.GetCurrentIp(), r.GetCurrentIpv6()))
	}
	for _, f := range s.GetForwards() {
		p.Forwards = append(p.Forwards, fmt.Sprintln(f.GetName(), f.GetState(), f.GetReason(), f.GetPublicIp(), f.GetTargetIp()))
	}
	for _, n := range s.GetStaticNats() {
		p.StaticNATs = append(p.StaticNATs, fmt.Sprintln(n.GetName(), n.GetState(), n.GetReason(), n.GetPublicIp(), n.GetTargetIp()))
	}
	for _, r := range s.GetFirewallRules() {
		p.Rules = append(p.Rules, fmt.Sprintln(r.GetName(), r.GetState(), r.GetReason()))
	}
	return p
}

// storedParts is all of each lease that outlasts a restart.
func storedParts(leases []*pb.Lease) (lines []string) {
	for _, l := range leases {
		lines = append(lines, fmt.Sprintln(l.GetIp(), l.GetNetwork(), l.GetMac(), l.GetHostname(), l.GetReservation(), l.GetStartTime().AsTime()))
	}
	slices.Sort(lines)
	return lines
}
