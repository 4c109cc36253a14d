package spec

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
)

// A pair's spec has to mean the same on two machines, whose MACs and own addresses differ.

// CheckForPair returns why a pair cannot serve the delta's new gateway. oldFits says that
// the old gateway has passed this check, so that only the edits need it.
func (d *Delta) CheckForPair(oldFits bool) error {
	var found findings
	for r := range d.mayNotFloat(oldFits) {
		d.New.Uplink().checkFloats(&found, r)
	}
	return found.err()
}

func (d *Delta) mayNotFloat(oldFits bool) iter.Seq[Resource] {
	if !oldFits || d.Touches(KindUplink) {
		return d.New.All()
	}
	var edited []Resource
	for _, e := range d.Edits {
		edited = append(edited, e.New)
	}
	return slices.Values(edited)
}

// checkFloats takes a resource that may be nil.
func (u *Uplink) checkFloats(found *findings, r Resource) {
	byName := func(link LinkSelector) {
		if link.Interface == "" {
			found.add(problem.BadValue, r.Info().place().dot("mac"), link.String(), "", "is of one machine; in a pair, choose the link by its interface")
		}
	}
	listed := func(field string, addresses ...netip.Addr) {
		for _, addr := range addresses {
			if addr.IsValid() && !u.Lists(addr) {
				found.add(problem.BadValue, r.Info().place().dot(field), addr.String(), "", "does not float; in a pair, list it in uplink.addresses")
			}
		}
	}
	switch r := r.(type) {
	case *Uplink:
		byName(r.Link)
		listed("primary", r.Primary)
		if !r.Primary.IsValid() {
			found.refuse(r.place().dot("primary"), "is required in a pair: give an address of uplink.addresses that is neither machine's own")
		}
	case *Network:
		byName(r.Link)
		listed("nat.addresses", r.NAT.Addresses...)
		listed("nat.draining", r.NAT.Draining...)
		hasIPv6 := slices.ContainsFunc(u.Addresses, func(p netip.Prefix) bool { return p.Addr().Is6() })
		if r.IPv6 != nil && !r.IPv6.Routed && !hasIPv6 {
			found.refuse(r.place().dot("ipv6"), "is masqueraded; in a pair, list an IPv6 address for that in uplink.addresses")
		}
	case *Forward:
		listed("public_ip", r.PublicIP)
	case *StaticNAT:
		listed("public_ip", r.PublicIP)
	}
}

// Lists reports whether addr is among the uplink's addresses.
func (u *Uplink) Lists(addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(u.Addresses, addr, func(p netip.Prefix, addr netip.Addr) int { return p.Addr().Compare(addr) })
	return found
}
