package dnsmasq

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

// merge leaves one host for each MAC in each network, and one owner for each
// address. The first claim wins. Without a spec, all is taken for one network.
func (im *importer) merge() {
	owners, byMAC := map[netip.Addr]*host{}, map[spec.MAC][]*host{}
	var kept []*host
	for _, h := range im.hosts {
		i := slices.IndexFunc(byMAC[h.mac], func(first *host) bool { return im.sameNetwork(first, h) })
		first := &host{line: h.line, mac: h.mac}
		if i >= 0 {
			first = byMAC[h.mac][i]
		}
		if im.absorb(first, h, owners) && i < 0 {
			kept, byMAC[h.mac] = append(kept, first), append(byMAC[h.mac], first)
		}
	}

	im.hosts = slices.DeleteFunc(kept, func(h *host) bool {
		homeless := !h.address().IsValid() && im.soleNetwork() == ""
		if homeless {
			im.skipHost(h, "it has no address to tell its network by; give a --spec that has one network")
		}
		return homeless
	})
	slices.SortFunc(im.hosts, func(a, b *host) int {
		return cmp.Or(a.address().Compare(b.address()), slices.Compare(a.mac[:], b.mac[:]))
	})
}

func (im *importer) sameNetwork(a, b *host) bool {
	return im.into == nil || !a.address().IsValid() || !b.address().IsValid() ||
		im.into.NetworkOf(a.address()) == im.into.NetworkOf(b.address())
}

// absorb adds a line to what is known of its host, unless one of its addresses is in conflict.
func (im *importer) absorb(known, h *host, owners map[netip.Addr]*host) bool {
	for _, pair := range [][2]netip.Addr{{known.v4, h.v4}, {known.v6, h.v6}} {
		switch has, wants := pair[0], pair[1]; {
		case !wants.IsValid() || wants == has:
		case has.IsValid():
			im.skip(h.line, "%s cannot have %s as well as %s (line %d)", h.mac, wants, has, known.line)
			return false
		case owners[wants] != nil:
			im.skip(h.line, "%s goes to %s (line %d)", wants, owners[wants].mac, owners[wants].line)
			return false
		}
	}
	known.v4, known.v6, known.name = cmp.Or(known.v4, h.v4), cmp.Or(known.v6, h.v6), cmp.Or(known.name, h.name)
	owners[known.v4], owners[known.v6], known.sources = known, known, append(known.sources, h)
	if h.name != "" && !strings.EqualFold(h.name, known.name) {
		im.note(h.line, "%s is left out: the host is named %s (line %d)", spec.Quote(h.name), spec.Quote(known.name), known.line)
	}
	return true
}

// skipHost reports every line that a host was made from.
func (im *importer) skipHost(h *host, cause string) {
	for _, source := range h.sources {
		im.skip(source.line, "%s", cause)
	}
}
