package dnsmasq

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// served has the entry that dnsmasq serves a host by: the last that has its MAC,
// and either an address in the network that it asks in or none at all.
type served map[asker]*entry

// asker is a MAC in one network and family, or in all of them.
type asker struct {
	mac     spec.MAC
	network spec.Name
	bits    int // of the family's addresses
}

// askerFor is the one that could be given addr. For zero, that is in every network.
func (im *importer) askerFor(mac spec.MAC, addr netip.Addr) asker {
	who := asker{mac: mac, bits: addr.BitLen()}
	if n := im.networkOf(addr); n != nil {
		who.network = n.Name
	}
	return who
}

// entryFor is nil for a host that dnsmasq knows nothing of.
func (im *importer) entryFor(mac spec.MAC, addr netip.Addr) *entry {
	here, anywhere := im.served[im.askerFor(mac, addr)], im.served[asker{mac: mac}]
	if here == nil || anywhere != nil && anywhere.rank > here.rank {
		return anywhere
	}
	return here
}

// addresses returns those that an entry is served for. It is just zero for an entry that holds everywhere.
func (e *entry) addresses() []netip.Addr {
	if !e.hasAddress {
		return []netip.Addr{{}}
	}
	return slices.DeleteFunc([]netip.Addr{e.v4, e.v6}, func(addr netip.Addr) bool { return !addr.IsValid() })
}

// addServedHosts makes hosts of the table, the last entry first.
func (im *importer) addServedHosts(entries []*entry) {
	im.served = served{}
	for _, e := range entries {
		for _, mac := range e.macs {
			for _, addr := range e.addresses() {
				im.served[im.askerFor(mac, addr)] = e
			}
		}
	}
	for _, e := range slices.Backward(entries) {
		if im.Full && e.ignore && e.macs != nil {
			continue // it goes into dhcp.ignore
		}
		h, left, err := im.hostOf(e)
		if err != nil {
			im.report(e.at, skipped, "%v", err)
			continue
		}
		for _, cause := range slices.Concat(left, e.dropped) {
			im.report(e.at, changed, "%s", cause)
		}
		im.hosts = append(im.hosts, h)
	}
}

// hostOf returns the first of an entry's hosts that is served by it, and what is left out.
func (im *importer) hostOf(e *entry) (h *host, left []string, err error) {
	if e.ignore {
		return nil, nil, errors.New(`"ignore" is no reservation; list the MAC in the network's dhcp.ignore`)
	}
	if e.macs == nil {
		return nil, nil, cmp.Or(e.badMAC, errors.New("it has no MAC such as 02:00:5e:10:00:0a, and a name or a client id cannot stand for one"))
	}
	for _, mac := range e.macs {
		if h == nil {
			var overridden []string
			h, overridden = im.asServed(e, mac)
			left = append(left, overridden...)
		} else if mac != h.mac {
			left = append(left, spec.Quote(mac.String())+" is left out: a reservation has one MAC")
		}
	}
	if h == nil {
		return nil, nil, errors.New(left[0])
	}
	return h, left, nil
}

// asServed returns what of an entry no later one overrides for a MAC, or nil if that is nothing.
func (im *importer) asServed(e *entry, mac spec.MAC) (h *host, overridden []string) {
	h = &host{at: e.at, mac: mac, name: e.name}
	for _, addr := range e.addresses() {
		if winner := im.entryFor(mac, addr); winner != e {
			overridden = append(overridden, fmt.Sprintf("dnsmasq serves %s by %s instead", mac, winner.at))
		} else {
			h.setAddress(addr)
		}
	}
	if overridden != nil && !h.address().IsValid() {
		return nil, overridden
	}
	return h, overridden
}
