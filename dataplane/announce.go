package dataplane

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/neighbour"
)

// announcer tells the neighbours about the agent's addresses, so that a gateway
// that replaces another gets the traffic at once.
type announcer struct {
	socket int
	told   map[address]bool
}

func newAnnouncer() (*announcer, error) {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	return &announcer{socket, map[address]bool{}}, nil
}

func (a *announcer) close() { _ = unix.Close(a.socket) }

func (a *announcer) forget(addr address) { delete(a.told, addr) }

// announce tells of each address once, and again whenever its link regains carrier.
func (a *announcer) announce(m *machine, addresses []address) {
	told := map[address]bool{}
	for _, addr := range addresses {
		if link := m.link(addr.Link); link.Carrier && m.has(addr) {
			told[addr] = a.told[addr] || a.send(link, addr) == nil
		}
	}
	a.told = told
}

func (a *announcer) send(link Link, addr address) error {
	f, err := neighbour.Announce(link.MAC, addr.Prefix.Addr())
	if err != nil {
		return err
	}
	return f.Send(a.socket, int(link.Index))
}
