package integration

import (
	"net/netip"
	"os/exec"
	"slices"
	"syscall"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
)

// stockClients are the real DHCP clients that testdata/client.sh knows.
var stockClients = []string{"dhclient", "dhcpcd", "udhcpc", "networkd", "NetworkManager"}

// startClient runs a stock DHCP client on the host.
func (h *host) startClient(name string, args ...string) *process {
	h.t.Helper()
	cmd := exec.Command("sh", append([]string{"testdata/client.sh", name}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWPID,
	}
	return spawn(h.t, h.Namespace, cmd)
}

// boot starts a stock DHCP client, and returns the address that it configures.
func (h *host) boot(name string, args ...string) string {
	h.t.Helper()
	client := h.startClient(name, args...)
	eventually(h.t, name+" configures an address", func() bool {
		if client.exited() {
			h.t.Fatalf("%s ended: %s", name, client.cmd.ProcessState)
		}
		return len(h.addresses()) > 0
	})
	return h.addresses()[0]
}

// script is a host whose DHCP messages the test writes itself.
type script struct {
	*host
	conn *lab.DHCPConn
}

func (h *host) script() *script {
	h.t.Helper()
	conn, err := h.DHCP()
	check(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return &script{h, conn}
}

// offered, acked and nakked send a message and demand that kind of reply.

func (s *script) offered(m lab.Message) lab.Reply {
	s.t.Helper()
	return s.exchange(m, dhcpv4.MessageTypeOffer)
}

func (s *script) acked(m lab.Message) lab.Reply {
	s.t.Helper()
	return s.exchange(m, dhcpv4.MessageTypeAck)
}

func (s *script) nakked(m lab.Message) {
	s.t.Helper()
	s.exchange(m, dhcpv4.MessageTypeNak)
}

func (s *script) exchange(m lab.Message, want dhcpv4.MessageType) lab.Reply {
	s.t.Helper()
	reply, err := s.conn.Exchange(patiently(s.t), m)
	check(s.t, err)
	if reply.MessageType() != want {
		s.t.Fatalf("want %s in reply to\n%s\ngot\n%s", want, m.Summary(), reply.Summary())
	}
	return reply
}

// ignored sends a message that must have no reply by the end of the test. The
// test must go on to something that the server does answer.
func (s *script) ignored(m lab.Message) {
	s.t.Helper()
	answered := len(s.replies(m))
	check(s.t, s.conn.Send(m))
	s.sees("its own message leave", func(f lab.Frame) bool { return slices.Equal(f.Payload, m.ToBytes()) })
	s.t.Cleanup(func() {
		if replies := s.replies(m); len(replies) > answered {
			s.t.Errorf("want no reply to\n%s\ngot\n%s", m.Summary(), replies[answered].Summary())
		}
	})
}

// replies returns what the host has heard with the xid of m.
func (s *script) replies(m lab.Message) (replies []lab.Reply) {
	for _, frame := range s.seen(func(f lab.Frame) bool { return f.Protocol == udp }) {
		if reply, ok := lab.ParseReply(frame); ok && reply.TransactionID == m.TransactionID {
			replies = append(replies, reply)
		}
	}
	return replies
}

// lease takes whatever address is offered. The modifiers apply to both messages.
func (s *script) lease(modifiers ...dhcpv4.Modifier) lab.Reply {
	s.t.Helper()
	offer := s.offered(lab.Discover().With(modifiers...))
	ack := s.acked(lab.Select(offer).With(modifiers...))
	reads(s.t, "the acknowledged address", ack.Address(), offer.Address().String())
	return ack
}

// take leases one particular address, by hinting at it.
func (s *script) take(address netip.Addr) {
	s.t.Helper()
	if got := s.lease(lab.Requested(address)).Address(); got != address {
		s.t.Fatalf("leased %s, want %s", got, address)
	}
}
