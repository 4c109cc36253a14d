package dnsmasq

import (
	"cmp"
	"net/netip"
	"strings"
)

// names is what /etc/hosts and its like say. dnsmasq completes a host's entry from it.
type names struct {
	byAddress map[netip.Addr]string
	byName    map[string]*host // in lower case, with the first address of each family
	lines     []nameLine
}

type nameLine struct {
	at      place
	addr    netip.Addr
	aliases []string
}

func (n *names) add(at place, address string, aliases []string) {
	n.lines = append(n.lines, nameLine{at, netip.MustParseAddr(address), aliases})
	addr, err := parseAddress(address)
	if err != nil { // such as localhost's
		return
	}
	if n.byName == nil {
		n.byAddress = map[netip.Addr]string{}
		n.byName = map[string]*host{}
	}
	n.byAddress[addr] = cmp.Or(n.byAddress[addr], aliases[0])
	for _, alias := range aliases {
		key := strings.ToLower(alias)
		known := cmp.Or(n.byName[key], &host{})
		if !known.addressLike(addr).IsValid() {
			known.setAddress(addr)
		}
		n.byName[key] = known
	}
}

// addressesOf may return zero for either family.
func (n *names) addressesOf(name string) []netip.Addr {
	name = strings.ToLower(name)
	first, _, _ := strings.Cut(name, ".")
	known := cmp.Or(n.byName[name], n.byName[first], &host{})
	return []netip.Addr{known.v4, known.v6}
}
