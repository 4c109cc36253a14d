package dnsmasq

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

// table is dnsmasq's list of hosts, built as dnsmasq builds it.
type table struct {
	entries []*entry
	byIPv4  index[netip.Addr]
	byIPv6  index[netip.Addr]
	byName  index[string]
	byMAC   index[spec.MAC] // of the entries that have just one
}

// index finds the last entry that has a key, though entries change.
type index[K comparable] struct {
	keyOf   func(*entry) K
	entries map[K][]*entry // by rank; some may have another key by now
}

func newIndex[K comparable](keyOf func(*entry) K) index[K] { return index[K]{keyOf, map[K][]*entry{}} }

func (x index[K]) add(e *entry) {
	key := x.keyOf(e)
	i, found := slices.BinarySearchFunc(x.entries[key], e, func(a, b *entry) int { return cmp.Compare(a.rank, b.rank) })
	if !found && key != *new(K) {
		x.entries[key] = slices.Insert(x.entries[key], i, e)
	}
}

// last also forgets the entries that it passes, whose key has changed.
func (x index[K]) last(key K) *entry {
	for i, e := range slices.Backward(x.entries[key]) {
		if x.keyOf(e) == key {
			return e
		}
		x.entries[key] = x.entries[key][:i]
	}
	return nil
}

func (e *entry) soleMAC() spec.MAC {
	if len(e.macs) != 1 {
		return spec.MAC{}
	}
	return e.macs[0]
}

func (t *table) add(e *entry) {
	e.rank = len(t.entries)
	t.entries = append(t.entries, e)
	t.reindex(e)
}

func (t *table) reindex(e *entry) {
	t.byIPv4.add(e)
	t.byIPv6.add(e)
	t.byName.add(e)
	t.byMAC.add(e)
}

func (im *importer) buildTable() []*entry {
	t := &table{
		byIPv4: newIndex(func(e *entry) netip.Addr { return e.v4 }),
		byIPv6: newIndex(func(e *entry) netip.Addr { return e.v6 }),
		byName: newIndex(func(e *entry) string { return strings.ToLower(e.name) }),
		byMAC:  newIndex((*entry).soleMAC),
	}
	for _, e := range im.lines.configured {
		im.enter(t, e)
	}
	for _, e := range im.lines.ethers {
		im.enterEther(t, e)
	}
	for _, e := range im.lines.listed {
		im.enter(t, e)
	}
	for _, e := range slices.Backward(t.entries) {
		im.completeByName(t, e)
	}
	return t.entries
}

// enter refuses a second line for an IPv4 address, even if no host is ever served by the first.
func (im *importer) enter(t *table, e *entry) {
	if first := t.byIPv4.last(e.v4); first != nil {
		im.report(e.at, skipped, "dnsmasq has %s from %s already", e.v4, first.at)
		return
	}
	t.add(e)
}

// enterEther amends the entry that has the line's address or name, or else its MAC.
func (im *importer) enterEther(t *table, ether *entry) {
	same := cmp.Or(t.byIPv4.last(ether.v4), t.byName.last(strings.ToLower(ether.name)))
	if same != nil && same.byEthers {
		im.report(ether.at, skipped, "dnsmasq has this address or name from %s already", same.at)
		return
	}
	e := cmp.Or(same, t.byMAC.last(ether.soleMAC()))
	if e == nil {
		t.add(ether)
		return
	}

	amended := *e
	amended.macs = ether.macs
	amended.v4 = cmp.Or(ether.v4, e.v4)
	amended.name = cmp.Or(ether.name, e.name)
	amended.hasAddress = ether.hasAddress || e.hasAddress
	if e.macs != nil && !slices.Equal(e.macs, amended.macs) || e.v4.IsValid() && e.v4 != amended.v4 || e.name != "" && e.name != amended.name {
		im.report(e.at, changed, "dnsmasq amends it by %s", ether.at)
	}
	*e = amended
	t.reindex(e)
}

// completeByName gives an entry the addresses that the hosts files have for its name, or the name that they have for its address.
func (im *importer) completeByName(t *table, e *entry) {
	for _, addr := range im.lines.names.addressesOf(e.name) {
		isFree := t.byIPv4.last(addr) == nil && t.byIPv6.last(addr) == nil
		if addr.IsValid() && isFree && !e.addressLike(addr).IsValid() {
			e.setAddress(addr)
			e.hasAddress = true
			t.reindex(e)
		}
	}
	e.name = cmp.Or(e.name, im.lines.names.byAddress[e.address()])
}
