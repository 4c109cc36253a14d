package spec

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/sorted"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A reservation that declares no address gets one from the agent: a pin. DHCP
// chooses it, and it is stored with the spec. It lasts as long as it can: until
// its reservation goes or declares an address, its network no longer has the
// address, or another reservation declares it.

// Pin names one family of one reservation.
type Pin struct {
	Reservation Name // in lower case
	Family      Family
}

// Compare orders pins.
func (p Pin) Compare(other Pin) int {
	return cmp.Or(p.Reservation.Compare(other.Reservation), cmp.Compare(p.Family, other.Family))
}

// Pins are addresses for reservations that declare none.
type Pins map[Pin]netip.Addr

type pins struct {
	addresses sorted.Map[Pin, netip.Addr]
	owners    sorted.Map[netip.Addr, Pin]
}

func (p pins) fork() pins { return pins{p.addresses.Fork(), p.owners.Fork()} }

func (p *pins) set(pin Pin, addr netip.Addr) {
	p.addresses.Set(pin, addr)
	p.owners.Set(addr, pin)
}

func (p *pins) drop(pin Pin) {
	p.owners.Delete(p.addresses.Get(pin))
	p.addresses.Delete(pin)
}

// Pin returns the name of the reservation's pin in one family.
func (r *Reservation) Pin(family Family) Pin { return Pin{r.Name.Key(), family} }

// Pinned returns a pin's address, if it has one.
func (g *Gateway) Pinned(pin Pin) netip.Addr { return g.pins.addresses.Get(pin) }

// PinCount returns the number of pins.
func (g *Gateway) PinCount() int { return g.pins.addresses.Len() }

// Address returns a reservation's address in one family: declared, or else pinned.
func (g *Gateway) Address(r *Reservation, family Family) netip.Addr {
	if addr := r.Declared(family); addr.IsValid() {
		return addr
	}
	return g.Pinned(r.Pin(family))
}

// ReservationAt returns the reservation whose declared or pinned address is addr, or nil.
func (g *Gateway) ReservationAt(addr netip.Addr) *Reservation {
	if pin, pinned := g.pins.owners.Lookup(addr); pinned {
		return g.Reservations().Get(pin.Reservation)
	}
	return g.reservedIPs.Get(addr)
}

// Unpinned yields the reservations that the write leaves without an address, once for each family that lacks one.
func (d *Delta) Unpinned() iter.Seq2[*Reservation, Family] {
	return func(yield func(*Reservation, Family) bool) {
		for _, r := range EditsOf[*Reservation](d) {
			if r == nil {
				continue
			}
			for _, family := range r.Network.Families() {
				if !d.New.Address(r, family).IsValid() && !yield(r, family) {
					return
				}
			}
		}
	}
}

// WithPins returns d with addresses for the reservations that Unpinned yields.
func (d *Delta) WithPins(chosen Pins) *Delta {
	if len(chosen) == 0 {
		return d
	}
	next := d.New.fork()
	for r, family := range d.Unpinned() {
		if addr, ok := chosen[r.Pin(family)]; ok {
			next.pins.set(r.Pin(family), addr)
		}
	}
	pinned := *d
	pinned.New = next
	return &pinned
}

func (p *parser) preferredPins(sources []*pb.PreferredPin) Pins {
	preferred := Pins{}
	for i, src := range sources {
		at := fieldPlace("preferred_pins").item(i)
		name, _ := require(p, at.dot("reservation"), src.GetReservation(), parseName)
		addr, _ := require(p, at.dot("ip"), src.GetIp(), ParseAddr)
		preferred[Pin{name.Key(), FamilyOf(addr)}] = addr
	}
	return preferred
}

// pinPreferred changes a delta that is still being built. What it cannot pin is left to DHCP.
func (d *Delta) pinPreferred(preferred Pins) {
	for r, family := range d.Unpinned() {
		addr := preferred[r.Pin(family)]
		if r.canKeep(family, addr) && d.New.ReservationAt(addr) == nil {
			d.New.pins.set(r.Pin(family), addr)
		}
	}
}

// withChangedPins gives the new gateway the old one's pins, but for some.
func (d *Delta) withChangedPins(changed Pins) *Delta {
	next := d.Old.pins.fork()
	var concerned []*Reservation
	for pin := range changed {
		next.drop(pin) // all of them first, since one may take another's address
		if r := d.Old.Reservations().Get(pin.Reservation); r != nil {
			concerned = append(concerned, r)
		}
	}
	for pin, addr := range changed {
		if addr.IsValid() {
			next.set(pin, addr)
		}
	}
	return d.withExactPins(next, slices.Values(concerned))
}

// withExactPins gives the new gateway all of its pins. concerned are those of the old reservations whose pins may differ.
func (d *Delta) withExactPins(exact pins, concerned iter.Seq[*Reservation]) *Delta {
	d.New.pins = exact
	for r := range concerned {
		differs := func(family Family) bool { return d.Old.Pinned(r.Pin(family)) != d.New.Pinned(r.Pin(family)) }
		if r == d.New.Reservations().Get(r.Name) && slices.ContainsFunc(bothFamilies, differs) {
			d.Edits = append(d.Edits, Edit{r, r})
		}
	}
	slices.SortFunc(d.Edits, compareEdits)
	d.Edits = slices.Compact(d.Edits)
	return d
}

// MessageWithPins is Message with each pin written as a declared address.
func (g *Gateway) MessageWithPins() *pb.Spec {
	message := g.Message()
	for i, sent := range message.GetReservations() {
		r := g.Reservations().Get(keyIn(sent))
		declared := proto.CloneOf(sent)
		declared.Ip = cmp.Or(formatAddr(g.Pinned(r.Pin(IPv4))), sent.GetIp())
		declared.Ipv6 = cmp.Or(formatAddr(g.Pinned(r.Pin(IPv6))), sent.GetIpv6())
		message.Reservations[i] = declared
	}
	return message
}

// dropStalePins ends the pins that cannot outlast the edits. It returns an edit
// for each reservation that is not otherwise touched, but loses its pin to one that is.
func (d *Delta) dropStalePins() (displaced []Edit) {
	g := d.New
	for old, next := range EditsOf[*Reservation](d) {
		for _, family := range bothFamilies {
			if old != nil && !next.canKeep(family, g.Pinned(old.Pin(family))) {
				g.pins.drop(old.Pin(family))
			}
			if next == nil {
				continue
			}
			pin, pinned := g.pins.owners.Lookup(next.Declared(family))
			if !pinned {
				continue
			}
			g.pins.drop(pin)
			loser := d.Old.Reservations().Get(pin.Reservation)
			if loser == g.Reservations().Get(pin.Reservation) {
				displaced = append(displaced, Edit{loser, loser})
			}
		}
	}
	return displaced
}

// canKeep reports whether r, which may be nil, still has a use for a pinned address.
func (r *Reservation) canKeep(family Family, pinned netip.Addr) bool {
	if r == nil || r.Declared(family).IsValid() {
		return false
	}
	own := r.Network.Addressing(family)
	return own.Hosts.Contains(pinned) && pinned != own.Gateway
}
