package integration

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
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var diskDir = flag.String("disk", "/var/tmp", "a `directory` on a real disk, for the state of the agent and its peers")

// The benchmarks' network is a /16. Fixed addresses lie below the pool.
const (
	wideSubnet          = "10.77.0.0/16"
	poolFirst, poolLast = "10.77.8.1", "10.77.255.254"
	manyLeases          = 50_000
)

// bareGateway is newGateway with no tap, which would record every frame, and
// with its state on a real disk, where a sync costs what it should.
func bareGateway(b *testing.B) *gateway {
	b.Helper()
	l, err := lab.New()
	check(b, err)
	b.Cleanup(l.Close)

	var disk unix.Statfs_t
	check(b, unix.Statfs(*diskDir, &disk))
	if disk.Type == unix.TMPFS_MAGIC {
		b.Fatalf("%s is in memory; name a directory on a disk with -disk", *diskDir)
	}
	dir, err := os.MkdirTemp(*diskDir, "gwagent-bench") //nolint:usetesting // The sandbox keeps b.TempDir in memory.
	check(b, err)
	b.Cleanup(func() { check(b, os.RemoveAll(dir)) })
	check(b, os.Chown(dir, int(nobody.Uid), int(nobody.Gid)))
	return &gateway{t: b, lab: l, dir: dir, stateDir: filepath.Join(dir, "state"), socket: filepath.Join(dir, "sock")}
}

// wideSpec is newSpec on the /16, with probes off unless a part turns them on.
func wideSpec(parts ...proto.Message) *pb.Spec {
	wide := &pb.Network{Subnet: wideSubnet, Dhcp: &pb.Dhcp{Pool: poolFirst + "-" + poolLast, Probe: new(false)}}
	return newSpec(append([]proto.Message{wide}, parts...)...)
}

// agentGateway runs the agent with wideSpec(parts...).
func agentGateway(b *testing.B, parts ...proto.Message) *gateway {
	b.Helper()
	gw := bareGateway(b)
	gw.start()
	gw.put(wideSpec(parts...))
	return gw
}

// put applies a whole spec.
func (gw *gateway) put(spec *pb.Spec) {
	gw.t.Helper()
	response, err := gw.api.Apply(patiently(gw.t), &pb.ApplyRequest{Spec: spec})
	check(gw.t, err)
	gw.tookEffect(response.GetStatus())
}

// putForward adds or replaces one forward.
func (gw *gateway) putForward(f *pb.Forward) {
	gw.t.Helper()
	response := gw.update(upserting(f))
	equal(gw.t, "the number of changes", len(response.GetChanges()), 1)
	gw.tookEffect(response.GetStatus())
}

// tookEffect keeps a write that the kernel refused from passing for a fast one.
func (gw *gateway) tookEffect(s *pb.Status) {
	gw.t.Helper()
	for _, f := range s.GetForwards() {
		if f.GetState() != pb.State_STATE_APPLIED {
			gw.t.Fatalf("a forward is not applied: %v", f)
		}
	}
}

// peerGateway is a plain router with the agent's address, for a peer to run on.
func peerGateway(b *testing.B) *gateway {
	b.Helper()
	gw := bareGateway(b)
	check(b, gw.lab.Gateway.SetUp("lan0"))
	check(b, gw.lab.Gateway.AddAddress("lan0", netip.PrefixFrom(gatewayIP, 16)))
	check(b, gw.lab.Gateway.SetSysctl("net/ipv4/ip_forward", "1"))
	eventually(b, "lan0 has a carrier, without which Kea opens no socket", func() bool {
		link, err := gw.lab.Gateway.Netlink.LinkByName("lan0")
		return err == nil && link.Attrs().RawFlags&unix.IFF_RUNNING != 0
	})
	return gw
}

// bareHost adds a host with a fixed address and no tap.
func (gw *gateway) bareHost(mac, address string) *lab.Host {
	gw.t.Helper()
	h, err := gw.lab.AddHost(gw.lab.LAN, hardware(mac))
	check(gw.t, err)
	check(gw.t, h.AddAddress(lab.HostLink, netip.PrefixFrom(ip(address), 16)))
	check(gw.t, h.SetDefaultRoute(gatewayIP))
	return h
}

// timeProgram returns the milliseconds that a program takes on the gateway, without the harness's overhead.
func (gw *gateway) timeProgram(program string, args ...string) (took float64) {
	gw.t.Helper()
	cmd := exec.CommandContext(patiently(gw.t), program, args...)
	check(gw.t, gw.lab.Gateway.Do(func() (err error) {
		var output []byte
		if took = millisecondsOf(func() { output, err = cmd.CombinedOutput() }); err != nil {
			return fmt.Errorf("%s: %w\n%.1000s", cmd, err, output)
		}
		return nil
	}))
	return took
}
