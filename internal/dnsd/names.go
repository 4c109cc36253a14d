package dnsd

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file finds what the gateway itself knows of a name: its records, its hosts, and their reverse names. All names are canonical.

// gatewayLabel is the gateway's own name under each domain.
const gatewayLabel = "gateway"

// node is what a view knows of one name.
type node struct {
	values []dns.RR // with no owner, and shared
	ttl    time.Duration
	exists bool   // true also for a name with no values, but names below it
	apex   string // the owner of the SOA record above it, if that is not the name itself

	isWhole   bool // no upstream has other types of it
	selfGiven bool // by a host, so it yields to whatever the spec names
}

func (n *node) add(values []dns.RR, ttl time.Duration) {
	if len(n.values) == 0 || ttl < n.ttl {
		n.ttl = ttl // all of a name's records of one type must have the same (RFC 2181, section 5.2)
	}
	n.values = append(n.values, values...)
	n.exists = true
}

func (n *node) addAddresses(addresses []netip.Addr) {
	for _, addr := range addresses {
		n.add([]dns.RR{spec.AddressValue(addr)}, spec.LocalTTL)
	}
	n.isWhole = n.isWhole || len(addresses) > 0
}

func (n *node) has(qtype uint16) bool {
	return slices.ContainsFunc(n.values, func(value dns.RR) bool { return qtype == dns.TypeANY || value.Header().Rrtype == qtype })
}

func (n *node) hasAddress(addr netip.Addr) bool {
	return slices.ContainsFunc(n.values, func(value dns.RR) bool { return dns.IsDuplicate(value, spec.AddressValue(addr)) })
}

// known returns what the view has for exactly this name.
func (v *view) known(name string) node {
	n := v.recordsOf(name)
	if n.isWhole {
		return n
	}
	if reverse, isReverse := parseReverse(name); isReverse && !n.has(dns.TypePTR) {
		v.addPointer(&n, reverse)
	} else {
		v.addHost(&n, name)
	}
	return n
}

// recordsOf returns what the spec's records have for a name. An address or an alias takes the whole
// name, or an upstream's answer for the other family would lead around it.
func (v *view) recordsOf(name string) (n node) {
	if v.Gateway.Records().Len() == 0 {
		return n
	}
	for r := range v.Gateway.RecordsOf(strings.TrimSuffix(name, ".")) {
		if r.IsFor(v.Network.Network) {
			n.add(r.ValuesAt(v.locate(r.Reservation)), r.TTL)
			n.isWhole = n.isWhole || r.Type.IsAddress() || r.Type == spec.CNAME
		}
	}
	return n
}

// locate takes a reservation that may be nil.
func (s *site) locate(r *spec.Reservation) []netip.Addr {
	for _, n := range s.Networks {
		if r != nil && n.Network == r.Network {
			return n.Hosts.Addresses(string(r.Name.Key()))
		}
	}
	return nil
}

// wildcardOf returns the records of the closest wildcard above a name, unless a zone is closer.
func (v *view) wildcardOf(name string) node {
	if v.Gateway.Records().Len() == 0 {
		return node{}
	}
	for i, start := range dns.Split(name) {
		above := name[start:]
		if i > 0 {
			if n := v.recordsOf("*." + above); n.exists {
				return n
			}
		}
		if v.zones[above] != nil {
			break
		}
	}
	return node{}
}

// addHost adds the addresses of a reservation, else of the gateway, else of a host that has given itself the name.
func (v *view) addHost(n *node, name string) {
	var gateway, selfGiven []netip.Addr
	for _, other := range v.visible {
		label, under := other.labelOf(name)
		switch {
		case !under:
		case other.reserves(label):
			n.addAddresses(other.Hosts.Addresses(label))
			n.isWhole = true
			return
		case label == gatewayLabel && gateway == nil:
			gateway = other.gatewayAddresses()
		case selfGiven == nil:
			selfGiven = other.Hosts.Addresses(label)
		}
	}
	if gateway != nil {
		n.addAddresses(gateway)
	} else if !n.exists {
		n.addAddresses(selfGiven)
		n.selfGiven = true
	}
}

// labelOf returns a name without the network's domain, if it is under that. The result may hold dots.
func (v *view) labelOf(name string) (label string, under bool) {
	label, under = strings.CutSuffix(name, v.origin)
	// IsSubDomain compares labels, so an escaped dot inside one separates nothing.
	return strings.TrimSuffix(label, "."), under && label != "" && dns.IsSubDomain(v.origin, name)
}

func (v *view) reserves(label string) bool {
	r := v.Gateway.Reservations().Get(spec.Name(label))
	return r != nil && r.Network == v.Network.Network
}

func (v *view) gatewayAddresses() (addresses []netip.Addr) {
	for _, family := range v.Families() {
		addresses = append(addresses, v.Addressing(family).Gateway)
	}
	return addresses
}

// addPointer adds the name of the host at an address. Unless the spec gives it, that name must lead back there.
func (v *view) addPointer(n *node, reverse reverseName) {
	addr := reverse.prefix.Addr()
	i := slices.IndexFunc(v.visible, func(other *view) bool { return other.IsOnLink(addr) })
	if i < 0 || reverse.stray || !reverse.prefix.IsSingleIP() {
		return
	}
	owner := v.visible[i]
	label, found := owner.Hosts.Name(addr)
	if slices.Contains(owner.gatewayAddresses(), addr) {
		label = gatewayLabel
		found = true
	}

	target := label + "." + owner.origin
	// A reservation's name, such as "a..b", need not be a domain name.
	if _, valid := dns.IsDomainName(target); !found || !valid {
		return
	}
	if forward := v.known(target); owner.reserves(label) || forward.hasAddress(addr) {
		n.add([]dns.RR{&dns.PTR{Hdr: dns.RR_Header{Rrtype: dns.TypePTR, Class: dns.ClassINET}, Ptr: target}}, spec.LocalTTL)
		n.isWhole = true
	}
}

// bare returns what a single label means under a domain in sight: the network's own, or else the first that has it.
func (v *view) bare(name string) (found node) {
	for _, other := range v.visible {
		n := v.known(name + other.origin)
		if n.isWhole && !n.selfGiven {
			return n
		}
		if n.isWhole && !found.isWhole {
			found = n
		}
	}
	return found
}

// authority returns the top of the network's domain or reverse zone, if that has the name.
// A name on the way down to an address exists, as the domain itself does.
func (v *view) authority(name string) (n node, found bool) {
	if reverse, isReverse := parseReverse(name); isReverse {
		return v.reverseAuthority(reverse)
	}
	_, under := v.labelOf(name)
	return node{apex: v.origin, exists: name == v.origin}, under || name == v.origin
}

func (v *view) reverseAuthority(reverse reverseName) (n node, found bool) {
	if !v.Contains(reverse.prefix.Addr()) {
		return n, false
	}
	prefixes := v.Prefixes()
	for _, routed := range v.Routed {
		prefixes = append(prefixes, routed.Prefix)
	}
	i := slices.IndexFunc(prefixes, reverse.within)
	if i < 0 {
		return n, false
	}
	return node{apex: reverse.apex(prefixes[i]), exists: !reverse.stray && !reverse.prefix.IsSingleIP()}, true
}

// hide denies the names of the hosts that are out of sight, which an upstream has no business hearing.
// The rest of their domains is forwarded, since a network's domain may also be a public one.
func (v *view) hide(name string) (n node, found bool) {
	reverse, isReverse := parseReverse(name)
	for _, other := range v.hidden {
		if isReverse {
			n, found = other.reverseAuthority(reverse)
		} else if label, under := other.labelOf(name); under {
			n = node{apex: other.origin}
			found = len(other.Hosts.Addresses(label)) > 0
		}
		if found {
			return n, true
		}
	}
	return node{}, false
}

// special knows the names that no resolver may pass on (RFC 6761, RFC 7686).
func special(name string) (n node, found bool) {
	for _, apex := range []string{"invalid.", "onion."} {
		if dns.IsSubDomain(apex, name) {
			return node{apex: apex}, true
		}
	}
	if !dns.IsSubDomain("localhost.", name) {
		return n, false
	}
	n.apex = "localhost."
	n.addAddresses([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()})
	return n, true
}
