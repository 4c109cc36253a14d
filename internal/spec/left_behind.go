package spec

import (
	"net/netip"
	"slices"
)

// maxLeftBehind bounds what is stored and shown. The oldest go first.
const maxLeftBehind = 20

// LeftBehind is a rule that lists an address which a write has taken from a reserved host. Nothing in the
// spec shows that afterwards, so it is remembered until the rule changes, or the reservation goes or comes back.
type LeftBehind struct {
	Rule        Name       `json:"rule"`
	Address     netip.Addr `json:"address"`
	Reservation Name       `json:"reservation"`
}

// Singles returns the addresses on a network's link that the rule lists one by one.
func (r *Rule) Singles() []netip.Addr {
	return slices.Concat(r.Sources.Singles, r.Destinations.Singles)
}

// LeftBehind returns the earlier entries that still hold, and those that this write adds.
// leased returns the address that a host has now, if any.
func (d *Delta) LeftBehind(earlier []LeftBehind, leased func(*Reservation, Family) netip.Addr) []LeftBehind {
	all := slices.DeleteFunc(slices.Clone(earlier), d.settles)
	if left := d.addressesLeft(leased); len(left) > 0 {
		for rule := range d.New.Rules().All() {
			for _, addr := range rule.Singles() {
				found := LeftBehind{rule.Name.Key(), addr, left[addr]}
				if found.Reservation != "" && !d.settles(found) && !slices.Contains(all, found) {
					all = append(all[max(0, len(all)+1-maxLeftBehind):], found)
				}
			}
		}
	}
	return all
}

// addressesLeft returns, by address, the reservations whose hosts the write sends elsewhere.
func (d *Delta) addressesLeft(leased func(*Reservation, Family) netip.Addr) map[netip.Addr]Name {
	if d.New.Rules().Len() == 0 {
		return nil // which spares a large write the work
	}
	left := map[netip.Addr]Name{}
	for old, next := range EditsOf[*Reservation](d) {
		if next == nil {
			continue
		}
		for _, family := range bothFamilies {
			former := []netip.Addr{leased(next, family)}
			if old != nil {
				former = append(former, d.Old.Address(old, family))
			}
			for _, addr := range former {
				if addr.IsValid() && addr != d.New.Address(next, family) {
					left[addr] = next.Name.Key()
				}
			}
		}
	}
	return left
}

// settles reports whether the write leaves nothing to warn of. Whoever changes the rule has had a look at it.
func (d *Delta) settles(l LeftBehind) bool {
	before := d.Old.Rules().Get(l.Rule)
	after := d.New.Rules().Get(l.Rule)
	if before == nil || after == nil || (Edit{before, after}).change() != nil {
		return true
	}
	r := d.New.Reservations().Get(l.Reservation)
	return r == nil || d.New.ReservationAt(l.Address) == r || after.Sources.NamesHost(l.Reservation) || after.Destinations.NamesHost(l.Reservation)
}
