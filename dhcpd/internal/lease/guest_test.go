package lease

import (
	"maps"
	"net/netip"

	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/internal/spec"
)

// The guest is a hostile machine on every network. Its switch lets it send only from its own MAC.
var (
	guestMAC     = spec.MAC{2, 0x66, 0, 0, 0, 0}
	inventedMACs = []spec.MAC{{2, 0x66, 0, 0, 0, 1}, {2, 0x66, 0, 0, 0, 2}}
)

// guestSpeaks sends any message about any address, in anybody's name.
func (s *simulation) guestSpeaks(t *rapid.T) {
	victim := s.someone(t)
	host := Host{victim.plan.Scope, guestMAC}
	if host.Family == spec.IPv4 { // in DHCPv6 the frame's sender is the host
		host.MAC = rapid.SampledFrom(append([]spec.MAC{guestMAC, victim.mac, victim.mac}, inventedMACs...)).Draw(t, "chaddr")
	}
	if host.MAC == victim.mac && !victim.addr.IsValid() && !s.relays.Restricted {
		return // nothing protects a host that may never have been heard
	}
	if !s.book.MaySpeakFor(guestMAC, host, s.relays) {
		s.reached[guestRefused] = s.reached[guestRefused] || victim.addr.IsValid()
		return
	}

	addresses := []netip.Addr{victim.addr, victim.offered, victim.plan.Reserved[victim.mac], someAddress(t, victim.plan)}
	if l := s.book.LeaseOf(host); l != nil {
		addresses = append(addresses, l.Addr)
	}
	ask := Ask{
		Host: host, Client: Client{Hostname: someName(t), Direct: host.MAC == guestMAC},
		Addr: rapid.SampledFrom(addresses).Draw(t, "address"), InUse: rapid.Bool().Draw(t, "in use"),
	}
	before := s.honestHoldings()
	s.sendAsGuest(t, ask)
	if after := s.honestHoldings(); !maps.Equal(before, after) {
		t.Fatalf("the guest's message %+v has changed its neighbours' holdings from\n%v to\n%v", ask, before, after)
	}
	for range 2 { // so that it gets as far as a lease
		s.settle()
		s.sendAsGuest(t, ask)
	}
}

func (s *simulation) sendAsGuest(t *rapid.T, ask Ask) {
	var answer Answer
	switch rapid.SampledFrom([]string{"discover", "select", "select", "renew", "renew", "decline", "release", "elsewhere"}).Draw(t, "message") {
	case "discover":
		s.book.Offer(s.now, ask)
	case "select":
		answer = s.book.Select(s.now, ask)
	case "renew":
		answer = s.book.Renew(s.now, ask)
	case "decline":
		s.book.Decline(s.now, ask.Host, ask.Addr)
	case "release":
		s.book.Release(s.now, ask.Host, ask.Addr)
	case "elsewhere":
		s.book.CancelOffer(ask.Host)
	}
	if ask.Direct {
		s.book.NoteDirect(ask.Host)
	}
	if answer.Verdict == Grant {
		s.guestAt[answer.Addr] = ask.Host
		s.reached[map[bool]milestone{true: guestServed, false: guestRelays}[ask.Direct]] = true
	}
}

// holding is all that the book keeps for an honest host.
type holding struct {
	lease   Record
	phase   phase
	hasName bool
	offer   netip.Addr
}

func (s *simulation) honestHoldings() map[Host]holding {
	holdings := map[Host]holding{}
	for _, m := range s.machines {
		h := holding{offer: s.book.claims[m.host()]}
		if l := s.book.LeaseOf(m.host()); l != nil {
			h = holding{l.Record, l.phase, s.book.ownsName(l), h.offer}
		}
		holdings[m.host()] = h
	}
	return holdings
}

// checkGuest fails if the guest holds an honest host's address, or one that a forward leads to, or more than one offer a name.
func (s *simulation) checkGuest(t *rapid.T, holders map[netip.Addr]Host) {
	maps.DeleteFunc(s.guestAt, func(addr netip.Addr, name Host) bool {
		l := s.book.LeaseAt(addr)
		return l == nil || l.MAC != name.MAC
	})
	for addr := range s.guestAt {
		if holder, held := holders[addr]; held {
			t.Fatalf("the guest has been given %s, which %v holds", addr, holder)
		}
	}
	for host, target := range s.forwards {
		if _, isGuests := s.guestAt[target]; isGuests {
			t.Fatalf("the forward to %v leads to %s, which the guest has been given", host, target)
		}
	}
	offers := map[Host]int{}
	for _, h := range s.book.holds {
		if h.kind == claimed && h.host.MAC[1] == guestMAC[1] {
			offers[h.host]++
		}
		if offers[h.host] > 1 {
			t.Fatalf("%v holds several offers", h.host)
		}
	}
}
