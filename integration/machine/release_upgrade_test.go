//go:build releases

package machine

import (
	"flag"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var builtReleases = flag.String("releases", "", "the directory in which `make test-releases` has unpacked and built each release")

// installRelease copies a release's binary to where the agent's user may run it, and returns that path.
func installRelease(gw *Gateway, release string) string {
	gw.T.Helper()
	path := filepath.Join(gw.Dir, "gwagent-"+release)
	// A file that this process had open for writing could be busy in a child of another test.
	gw.Run("install", "-m", "755", filepath.Join(*builtReleases, release, "bin/gwagent"), path)
	return path
}

func TestAnUpgradeFromEachReleaseLosesNoTraffic(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		gw := NewGateway(t)
		addEverythingsLinks(gw)
		untouched := gw.KernelState()
		current := gw.Program
		gw.Program = installRelease(gw, release)
		gw.Start()
		recorded := &pb.GetSpecResponse{} // which has every field that the release knows, and no later one
		Check(t, protojson.Unmarshal(readRecorded(t, release, "spec.json"), recorded))
		gw.ApplySpec(recorded.GetSpec())
		gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{ // all that is pending
			Networks: []string{"absent"}, Forwards: []string{"no-network", "no-address"}, StaticNats: []string{"no-network"},
		}})

		x := gw.Outside
		db := gw.Host(MacA)
		db.Boot("networkd", "--dual-stack")
		db.MovesTo("fd77::20")
		db.Routes6("default via fe80::1", true)
		media := gw.Host("02:77:00:00:00:1e").At("10.77.0.30")
		printer := gw.Host("02:77:00:00:00:1f").At("10.77.0.31")
		guest := gw.Host(MacC).Script()
		guest.Take(IP("10.77.0.120"))
		db.Serve("db", TCP, ":22")
		x.Serve("X", TCP, ":443")
		x.Run("ip", "route", "add", "203.0.113.10/32", "dev", lab.HostLink, "src", lab.Peer.String()) // among the sources of "media"

		forwarded, _ := x.Connect(TCP, "203.0.113.10:2023")
		masqueraded, _ := db.Connect(TCP, "198.51.100.7:443")
		masqueraded6, _ := db.Connect(TCP, "[2001:db8:ffff::7]:443")
		streams := []*CountedStream{
			x.CountedStream("203.0.113.10:7001", media, ":8001"),
			db.CountedStream("198.51.100.7:5001", x, ":5001"),
			printer.CountedStream("198.51.100.7:5002", x, ":5002"),
		}
		defer gw.KeepsEntry("--proto", "udp", "--dport", "7001")()
		defer gw.KeepsEntry("--proto", "udp", "--dport", "5001")()
		defer gw.KeepsEntry("--proto", "udp", "--dport", "5002")()
		lost := db.WatchAddresses()
		before := &recording{gw.Spec(), gw.Converges(), &pb.ListLeasesResponse{Leases: gw.LeasesIn("")}}
		addresses := gw.AddressLines()

		gw.Stop()
		gw.Program = current
		gw.Start()

		Equal(t, "converged, in the first status", gw.Status().GetConverged(), true)
		holdsRecording(gw, before)
		Equal(t, "the addresses", gw.AddressLines(), addresses)
		guest.Acked(lab.Renew(IP("10.77.0.120"), GatewayIP))
		stranger := x.SendFrom("203.0.113.1", UDP, "203.0.113.10:7002")
		media.ReceivesOnly(x.SendFrom("198.51.100.7", UDP, "203.0.113.10:7002"), stranger)
		gw.Update(Upserting(&pb.Forward{Name: "added", PublicPort: "2999", Reservation: "db"}))
		db.Receives(x.Send(UDP, "203.0.113.10:2999"))

		for _, stream := range streams {
			stream.LostNothing()
		}
		Echoes(t, forwarded, 100)
		Echoes(t, masqueraded, 100)
		Echoes(t, masqueraded6, 100)
		Equal(t, "the addresses that the host lost", lost(), nil)
		Equal(t, "the drift reported", gw.Status().GetActivity().GetLastDrift(), "")
		Equal(t, "the drift repairs", gw.Status().GetActivity().GetDriftRepairs(), 0)

		// Nothing of the release's table is left over, and the new agent knows what the release did to the machine.
		upgraded := gw.KernelState()
		gw.Stop()
		gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
		Equal(t, "the kernel after cleanup", gw.KernelState(), untouched)
		gw.Start()
		Equal(t, "the kernel after the upgrade, against one set up afresh", upgraded, gw.KernelState())
	})
}
