package integration

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// sshToA is the open door through which tests send their control probes.
var sshToA = &pb.Forward{Name: "ssh", PublicPort: "2023", PrivateIp: "10.77.0.20", PrivatePort: "22"}

// echoes asserts that size bytes cross a connection to a TCP service, each way.
func echoes(t *testing.T, conn net.Conn, size int) {
	t.Helper()
	sent, received := make([]byte, size), make([]byte, size)
	rand.Read(sent)
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(conn, received)
	check(t, err)
	check(t, <-written)
	if !bytes.Equal(received, sent) {
		t.Error("the echo differs from what was sent")
	}
}

func TestHostsLeaveFromThePublicAddress(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).at("10.77.0.20")
	for _, protocol := range []lab.Protocol{tcp, udp} {
		gw.outside.serve("X", protocol, "198.51.100.7:443")
		reads(t, "the source outside", a.call(protocol, "198.51.100.7:443").From.Addr(), "203.0.113.10")
	}
	mentions(t, a.run("ping", "-n", "-c1", "198.51.100.7"), "1 received")
}

func TestWithoutMasqueradeOnlyForwardsWork(t *testing.T) {
	gw := start(t, sshToA, &pb.Network{Masquerade: new(false)})
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	a.serve("A", tcp, ":22")

	outbound := a.send(udp, "198.51.100.7:443")
	reads(t, "the forward's target", x.call(tcp, "203.0.113.10:2023").Name, "A")
	gw.apply(sshToA)
	x.receivesOnly(a.send(udp, "198.51.100.7:443"), outbound)
}

// Conntrack does not translate a segment that it finds invalid. From inside it
// would leave with its private source; from outside it would reach the
// gateway's own stack, which would reset the connection.
func TestAnOutOfWindowSegmentNeitherLeaksNorResets(t *testing.T) {
	gw := start(t, sshToA)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	x.serve("X", tcp, ":443")
	conn, _ := a.connect(tcp, "198.51.100.7:443")
	echoes(t, conn, 100)

	for _, h := range []*host{a, x} {
		stray := h.sees("its own data", func(f lab.Frame) bool {
			return f.Protocol == tcp && bytes.Equal(f.FromMAC, h.MAC) && len(f.Payload) == 100
		}).Packet
		stray.Seq += 1 << 30
		h.sendPacket(stray)
	}

	echoes(t, conn, 100)
	control := a.send(udp, "198.51.100.7:9")
	x.neverSaw("a private source", fromPrivateAddress, control)
	x.neverSaw("a reset", func(f lab.Frame) bool { return f.Flags&lab.RST != 0 }, control)
}

func TestTheEndOfAForgottenConnectionDoesNotLeak(t *testing.T) {
	gw := start(t)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	x.serve("X", tcp, ":443")
	conn, _ := a.connect(tcp, "198.51.100.7:443")

	gw.run("conntrack", "--flush")
	for _, flags := range []lab.TCPFlags{lab.FIN | lab.ACK, lab.RST} {
		a.sendPacket(lab.Packet{
			Protocol: tcp, Flags: flags,
			From: netip.MustParseAddrPort(conn.LocalAddr().String()), To: netip.AddrPortFrom(lab.Peer, 443),
		})
	}
	x.neverSaw("a private source", fromPrivateAddress, a.send(udp, "198.51.100.7:9"))
}

func TestLargeTransfersCrossANarrowUplinkWithoutICMP(t *testing.T) {
	gw := newGateway(t)
	gw.run("ip", "link", "set", "wan0", "mtu", "1400")
	gw.run("nft", "add table ip quiet; add chain ip quiet out { type filter hook output priority 0; }; add rule ip quiet out ip protocol icmp drop")
	gw.start()
	gw.apply(sshToA)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	for _, h := range []*host{a, x} {
		// A veth lets a segmentation-offload packet past its MTU.
		h.run("ip", "link", "set", lab.HostLink, "gso_max_segs", "1")
	}
	a.serve("A", tcp, ":22")
	x.serve("X", tcp, ":443")

	outbound, _ := a.connect(tcp, "198.51.100.7:443")
	echoes(t, outbound, 5<<20)
	inbound, _ := x.connect(tcp, "203.0.113.10:2023")
	echoes(t, inbound, 5<<20)
}
