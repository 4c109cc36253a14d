package bench

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var diskDir = flag.String("disk", "/var/tmp", "a `directory` on a real disk, for the state of the agent and its peers")

// The benchmarks' network is a /16. Fixed addresses lie below the pool.
const (
	wideSubnet          = "10.77.0.0/16"
	poolFirst, poolLast = "10.77.8.1", "10.77.255.254"
	manyLeases          = 50_000
)

// bareGateway is NewGateway with no tap, which would record every frame, and
// with its state on a real disk, where a sync costs what it should.
func bareGateway(b *testing.B) *Gateway {
	b.Helper()
	l, err := lab.New()
	Check(b, err)
	b.Cleanup(l.Close)
	dir := dirOnDisk(b)
	return &Gateway{T: b, Lab: l, Program: "gwagent", Dir: dir, StateDir: filepath.Join(dir, "state"), Socket: filepath.Join(dir, "sock")}
}

func dirOnDisk(b *testing.B) string {
	b.Helper()
	var disk unix.Statfs_t
	Check(b, unix.Statfs(*diskDir, &disk))
	if disk.Type == unix.TMPFS_MAGIC {
		b.Fatalf("%s is in memory; name a directory on a disk with -disk", *diskDir)
	}
	dir, err := os.MkdirTemp(*diskDir, "gwagent-bench") //nolint:usetesting // The sandbox keeps b.TempDir in memory.
	Check(b, err)
	b.Cleanup(func() { Check(b, os.RemoveAll(dir)) })
	Check(b, os.Chown(dir, int(Nobody.Uid), int(Nobody.Gid)))
	return dir
}

// wideSpec is NewSpec on the /16, with probes off unless a part turns them on.
func wideSpec(parts ...proto.Message) *pb.Spec {
	wide := &pb.Network{Subnet: wideSubnet, Dhcp: &pb.Dhcp{Pool: poolFirst + "-" + poolLast, Probe: new(false)}}
	return NewSpec(append([]proto.Message{wide}, parts...)...)
}

// agentGateway runs the agent with wideSpec(parts...).
func agentGateway(b *testing.B, parts ...proto.Message) *Gateway {
	b.Helper()
	gw := bareGateway(b)
	gw.Start()
	putSpec(gw, wideSpec(parts...))
	return gw
}

// putSpec applies a whole spec.
func putSpec(gw *Gateway, spec *pb.Spec) {
	gw.T.Helper()
	response := gw.ApplySpec(spec)
	tookEffect(gw, response.GetStatus())
}

// putForward adds or replaces one forward.
func putForward(gw *Gateway, f *pb.Forward) {
	gw.T.Helper()
	response := gw.Update(Upserting(f))
	Equal(gw.T, "the number of changes", len(response.GetChanges()), 1)
	tookEffect(gw, response.GetStatus())
}

// tookEffect keeps a write that the kernel refused from passing for a fast one.
func tookEffect(gw *Gateway, s *pb.Status) {
	gw.T.Helper()
	for _, f := range s.GetForwards() {
		if f.GetState() != pb.State_STATE_APPLIED {
			gw.T.Fatalf("a forward is not applied: %v", f)
		}
	}
}

// peerGateway is a plain router with the agent's address, for a peer to run on.
func peerGateway(b *testing.B) *Gateway {
	b.Helper()
	gw := bareGateway(b)
	Check(b, gw.Lab.Gateway.SetUp("lan0"))
	Check(b, gw.Lab.Gateway.AddAddress("lan0", netip.PrefixFrom(GatewayIP, 16)))
	Check(b, gw.Lab.Gateway.SetSysctl("net/ipv4/ip_forward", "1"))
	Eventually(b, "lan0 has a carrier, without which Kea opens no socket", func() bool {
		link, err := gw.Lab.Gateway.Netlink.LinkByName("lan0")
		return err == nil && link.Attrs().RawFlags&unix.IFF_RUNNING != 0
	})
	return gw
}

// bareHost adds a host with a fixed address and no tap.
func bareHost(gw *Gateway, mac, address string) *lab.Host {
	gw.T.Helper()
	h, err := gw.Lab.AddHost(gw.Lab.LAN, MAC(mac))
	Check(gw.T, err)
	Check(gw.T, h.AddAddress(lab.HostLink, netip.PrefixFrom(IP(address), 16)))
	Check(gw.T, h.SetDefaultRoute(GatewayIP))
	return h
}

// timeProgram returns the milliseconds that a program takes on the gateway, without the harness's overhead.
func timeProgram(gw *Gateway, program string, args ...string) (took float64) {
	gw.T.Helper()
	cmd := exec.CommandContext(Patiently(gw.T), program, args...)
	Check(gw.T, gw.Lab.Gateway.Do(func() (err error) {
		var output []byte
		took = millisecondsOf(func() { output, err = cmd.CombinedOutput() })
		if err != nil {
			return fmt.Errorf("%s: %w\n%.1000s", cmd, err, output)
		}
		return nil
	}))
	return took
}
