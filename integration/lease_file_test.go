package integration

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/lab"
)

func TestHostsAreAdoptedAfterTheLeaseFileIsLost(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string) error{
		"gone":      os.Remove,
		"empty":     func(path string) error { return os.Truncate(path, 0) },
		"cut short": func(path string) error { return os.Truncate(path, 10_000) },
		"all NULs":  func(path string) error { return os.WriteFile(path, make([]byte, 32<<10), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t, reserved("db", macC, "10.77.0.20"))
			gw.outside.serve("X", tcp, ":443")
			a, held := gw.host(macA).script(), ip("10.77.0.120")
			a.take(held)
			a.at(held.String())
			gw.stop()
			file := filepath.Join(gw.stateDir, "leases.db")
			check(t, damage(file))
			gw.start()
			gw.converges()

			reads(t, "the source outside", a.call(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.10")
			reads(t, "the reserved address", gw.host(macC).script().lease().Address(), "10.77.0.20")
			reads(t, "a newcomer's address", gw.host(macB).script().lease(func(m *dhcpv4.DHCPv4) {
				if m.MessageType() == dhcpv4.MessageTypeDiscover {
					lab.Requested(held)(m)
				}
			}).Address(), "10.77.0.100")
			a.acked(lab.Renew(held, gatewayIP))
			equal(t, "the leases", gw.leases(), []string{"10.77.0.20 " + macC, "10.77.0.100 " + macB, "10.77.0.120 " + macA})

			if name != "gone" {
				mentions(t, gw.warnsOf("LEASES_LOST"), file)
				aside, err := filepath.Glob(file + "*.bad")
				check(t, err)
				equal(t, "the files set aside", len(aside), 1)
			}
		})
	}
}

func TestOnAFullDiskHostsKeepWhatTheyHaveAndGetNothingNew(t *testing.T) {
	gw := newGateway(t)
	check(t, os.Mkdir(gw.stateDir, 0o700))
	check(t, unix.Mount("tmpfs", gw.stateDir, "tmpfs", 0, "size=1m,mode=700,uid=65534"))
	t.Cleanup(func() { check(t, unix.Unmount(gw.stateDir, unix.MNT_DETACH)) })
	gw.start()
	gw.apply(reserved("db", macA, "10.77.0.20"), sshToDB)
	a, b := gw.host(macA).script(), gw.host(macB).script()
	old := a.lease().Address()
	a.at(old.String()).serve("A", tcp, ":22")
	gw.apply(reserved("db", macA, "10.77.0.21"), sshToDB)

	ballast := filepath.Join(gw.stateDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	request := lab.Select(b.offered(lab.Discover()))
	check(t, b.conn.Send(request))
	mentions(t, gw.warnsOf("LEASE_STORE_FAILING"), "no space left")
	gw.dbShows("LEASE_STORE_FAILING")
	a.acked(lab.Renew(old, gatewayIP))
	reads(t, "the forward's target", gw.outside.call(tcp, "203.0.113.10:2023").Name, "A")
	equal(t, "the newcomer's ACKs", len(b.dhcpMessages(dhcpv4.MessageTypeAck)), 0)
	equal(t, "the leases", gw.leases(), []string{"10.77.0.20 " + macA})

	check(t, os.Remove(ballast))
	gw.stopsWarning()
	b.acked(request)
	a.nakked(lab.Renew(old, gatewayIP))
	a.lease()
	gw.agent.kill()
	gw.start()
	equal(t, "the stored leases", gw.leases(), []string{"10.77.0.21 " + macA, "10.77.0.100 " + macB})
}
