package dhcp

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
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
			gw := Start(t, Reserved("db", MacC, "10.77.0.20"))
			gw.Outside.Serve("X", TCP, ":443")
			a := gw.Host(MacA).Script()
			held := IP("10.77.0.120")
			a.Take(held)
			a.At(held.String())
			gw.Stop()
			file := filepath.Join(gw.StateDir, "leases.db")
			Check(t, damage(file))
			gw.Start()
			gw.Converges()

			Reads(t, "the source outside", a.Call(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.10")
			Reads(t, "the reserved address", gw.Host(MacC).Script().Lease().Address(), "10.77.0.20")
			Reads(t, "a newcomer's address", gw.Host(MacB).Script().Lease(func(m *dhcpv4.DHCPv4) {
				if m.MessageType() == dhcpv4.MessageTypeDiscover {
					lab.Requested(held)(m)
				}
			}).Address(), "10.77.0.100")
			a.Acked(lab.Renew(held, GatewayIP))
			Equal(t, "the leases", gw.Leases(), []string{"10.77.0.20 " + MacC, "10.77.0.100 " + MacB, "10.77.0.120 " + MacA})

			Mentions(t, gw.WarnsOf("LEASES_LOST"), "leases.db")
			if name != "gone" {
				aside, err := filepath.Glob(file + "*.bad")
				Check(t, err)
				Equal(t, "the files set aside", len(aside), 1)
			}
		})
	}
}

func TestOnAFullDiskHostsKeepWhatTheyHaveAndGetNothingNew(t *testing.T) {
	gw := NewGateway(t)
	gw.MountStateDir("size=1m")
	gw.Start()
	gw.Apply(Reserved("db", MacA, "10.77.0.20"), SSHToDB)
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).Script()
	old := a.Lease().Address()
	a.At(old.String()).Serve("A", TCP, ":22")
	gw.Apply(Reserved("db", MacA, "10.77.0.21"), SSHToDB)

	ballast := filepath.Join(gw.StateDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	request := lab.Select(b.Offered(lab.Discover()))
	Check(t, b.Conn.Send(request))
	Mentions(t, gw.WarnsOf("LEASE_STORE_FAILING"), "no space left")
	gw.DBShows("LEASE_STORE_FAILING")
	a.Acked(lab.Renew(old, GatewayIP))
	Reads(t, "the forward's target", gw.Outside.Call(TCP, "203.0.113.10:2023").Name, "A")
	Equal(t, "the newcomer's ACKs", len(b.DHCPMessages(dhcpv4.MessageTypeAck)), 0)
	Equal(t, "the leases", gw.Leases(), []string{"10.77.0.20 " + MacA})

	Check(t, os.Remove(ballast))
	gw.StopsWarning()
	b.Acked(request)
	a.Nakked(lab.Renew(old, GatewayIP))
	a.Lease()
	gw.Agent.Kill()
	gw.Start()
	Equal(t, "the stored leases", gw.Leases(), []string{"10.77.0.21 " + MacA, "10.77.0.100 " + MacB})
}
