package oncall

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func backUp(gw *Gateway) (file string) {
	gw.T.Helper()
	file = filepath.Join(gw.Dir, "backup.tar")
	gw.CLI("backup", file).Exits(0)
	return file
}

func restore(gw *Gateway, file string) *Process {
	return Spawn(gw.T, gw.Lab.Gateway, exec.Command("gwagent", "restore", file, "--state-dir", gw.StateDir))
}

func TestABackupPutsEverythingOnANewMachine(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, ""))
	gw.Update(UpsertingAs("prod", "1", SSHToDB))
	a, b := gw.Host(MacA), gw.Host(MacB).Script()
	a.At(a.Script().Lease().Address().String()).Serve("db", TCP, ":22")
	dynamic := b.Lease().Address()
	spec := gw.Spec()
	history := revisions(gw, "")
	leases := gw.Leases()
	file := backUp(gw)
	Reads(t, "who may read it", gw.Run("stat", "--printf=%a", file), "600")

	gw.ReplaceMachine()
	Mentions(t, restore(gw, file).Exits(0), "generation 2")
	gw.Run("chown", "--recursive", "nobody", gw.StateDir) // as systemd does, where the directory is new
	gw.Start()
	Equal(t, "the spec, the claims and the store", gw.Spec(), spec)
	Equal(t, "the history", revisions(gw, ""), history)
	Equal(t, "the leases", gw.Leases(), leases)
	b.Acked(lab.Renew(dynamic, GatewayIP))
	gw.Outside.Reaches(TCP, PublicSSH)
	gw.StopsWarning()
}

func TestABackupAmongWritesIsOfOneGeneration(t *testing.T) {
	gw := Start(t)
	port := 1000
	stop := gw.Outside.Repeat(time.Millisecond, func() error {
		port++
		_, err := gw.API.Update(Patiently(t), Upserting(ForwardOnPort(port)))
		return err
	})
	gw.AwaitStatus("the writes are under way", func(s *pb.Status) bool { return s.GetGeneration() > 5 })
	file := backUp(gw)
	stop()

	Mentions(t, restore(gw, file).Exits(1), "stop it first")
	gw.Stop()
	restore(gw, file).Exits(0)
	gw.Start()
	restored := gw.Spec()
	Equal(t, "the forwards", len(restored.GetSpec().GetForwards()), int(restored.GetGeneration())-1)
	gw.Update(Upserting(SSHToA))
	Mentions(t, gw.Run("ls", gw.StateDir), ".old")
}

func TestABadBackupReplacesNothing(t *testing.T) {
	gw := Start(t, SSHToA)
	whole, err := os.ReadFile(backUp(gw))
	Check(t, err)
	gw.Stop()
	listing := func() string { return gw.Run("sh", "-c", "cksum "+gw.StateDir+"/*") }
	before := listing()
	zeroed := slices.Concat(whole[:len(whole)/2], make([]byte, len(whole)/2))
	for _, content := range [][]byte{nil, []byte("uplink: {}\n"), whole[:len(whole)-2000], zeroed} {
		Mentions(t, restore(gw, gw.File("bad.tar", string(content))).Exits(1), "bad.tar")
		Equal(t, "the state directory", listing(), before)
	}
}

func TestAFailedBackupKeepsTheEarlierOne(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	file := gw.File("backup.tar", "earlier")
	gw.CLI("backup", file).Exits(1)
	Reads(t, "the file", gw.Run("cat", file), "earlier")
}
