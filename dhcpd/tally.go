package dhcpd

import (
	"sync/atomic"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// The types of message that are counted, by their numbers on the wire.
var (
	receivedTypes = map[spec.Family]map[uint8]string{
		spec.IPv4: {1: "discover", 3: "request", 4: "decline", 7: "release", 8: "inform"},
		spec.IPv6: {1: "solicit", 3: "request", 4: "confirm", 5: "renew", 6: "rebind", 8: "release", 9: "decline", 11: "information_request"},
	}
	sentTypes = map[spec.Family]map[uint8]string{
		spec.IPv4: {2: "offer", 5: "ack", 6: "nak", 9: "forcerenew"},
		spec.IPv6: {2: "advertise", 7: "reply"},
	}
)

// tally counts messages by type. It has room for any that a client can name.
type tally [256]atomic.Uint64

func (t *tally) read(types map[uint8]string) map[string]uint64 {
	counts := make(map[string]uint64, len(types))
	for number, name := range types {
		counts[name] = t[number].Load()
	}
	return counts
}

// messageType reads the type of a message that the server itself has built.
func messageType(family spec.Family, payload []byte) uint8 {
	if family == spec.IPv6 {
		return payload[0]
	}
	const optionsOffset = 240
	for at := optionsOffset; at+2 < len(payload); at += 2 + int(payload[at+1]) {
		if payload[at] == dhcpv4.OptionDHCPMessageType.Code() {
			return payload[at+2]
		}
	}
	return 0
}

// Tally counts the work of one family of one network.
type Tally struct {
	Received, Sent map[string]uint64 // by type, since its sockets were opened
	lease.Backlog
}

// Tallies returns a tally for every family of every network.
func (s *Server) Tallies() map[lease.Scope]Tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	tallies := map[lease.Scope]Tally{}
	for scope, backlog := range s.book.Backlogs(s.clock.Now()) {
		t := Tally{Backlog: *backlog}
		if l := s.links[scope]; l != nil {
			t.Received, t.Sent = l.received.read(receivedTypes[scope.Family]), l.sent.read(sentTypes[scope.Family])
		}
		tallies[scope] = t
	}
	return tallies
}

// timeMove reports a move once it is over, so one by way of a borrowed address counts once.
func (s *Server) timeMove(now lease.Instant, e lease.Event) {
	if e.Took > 0 && s.moveOf(now, e.Host) == nil {
		s.events.Moved(e.Took)
	}
}
