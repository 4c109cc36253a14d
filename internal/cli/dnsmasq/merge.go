package dnsmasq

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

// mergeHosts leaves one host for each MAC in each network, and one owner for each
// address. The first claim wins. Without a spec, all is taken for one network.
func (im *importer) mergeHosts() {
	owners := map[netip.Addr]*host{}
	byMAC := map[spec.MAC][]*host{}
	var merged []*host
	for _, line := range im.hosts {
		h := &host{at: line.at, mac: line.mac}
		i := slices.IndexFunc(byMAC[line.mac], func(known *host) bool { return im.sameNetwork(known, line) })
		if i >= 0 {
			h = byMAC[line.mac][i]
		}
		if cause := addressConflict(h, line, owners); cause != "" {
			im.report(line.at, skipped, "%s", cause)
			continue
		}
		im.addLine(h, line)
		owners[h.v4] = h
		owners[h.v6] = h
		if i < 0 {
			merged = append(merged, h)
			byMAC[h.mac] = append(byMAC[h.mac], h)
		}
	}

	im.hosts = nil
	for _, h := range merged {
		if h.address().IsValid() || im.soleNetwork() != "" {
			im.hosts = append(im.hosts, h)
		} else {
			im.skipHost(h, "it has no address to tell its network by; give a --spec that has one network")
		}
	}
	slices.SortFunc(im.hosts, func(a, b *host) int {
		return cmp.Or(a.address().Compare(b.address()), a.mac.Compare(b.mac))
	})
}

func (im *importer) sameNetwork(a, b *host) bool {
	return !a.address().IsValid() || !b.address().IsValid() || im.networkOf(a.address()) == im.networkOf(b.address())
}

// addressConflict says why a host cannot have the addresses of a line, or is empty if it can.
func addressConflict(h, line *host, owners map[netip.Addr]*host) string {
	conflict := func(has, wants netip.Addr) string {
		switch {
		case !wants.IsValid() || wants == has:
			return ""
		case has.IsValid():
			return fmt.Sprintf("%s cannot have %s as well as %s (%s)", h.mac, wants, has, h.at)
		case owners[wants] != nil:
			return fmt.Sprintf("%s goes to %s (%s)", wants, owners[wants].mac, owners[wants].at)
		default:
			return ""
		}
	}
	return cmp.Or(conflict(h.v4, line.v4), conflict(h.v6, line.v6))
}

// addLine fills in what the host lacks from another line about it.
func (im *importer) addLine(h, line *host) {
	h.v4 = cmp.Or(h.v4, line.v4)
	h.v6 = cmp.Or(h.v6, line.v6)
	h.name = cmp.Or(h.name, line.name)
	h.sources = append(h.sources, line)
	if line.name != "" && !strings.EqualFold(line.name, h.name) {
		im.report(line.at, changed, "%s is left out: the host is named %s (%s)", spec.Quote(line.name), spec.Quote(h.name), h.at)
	}
}

// skipHost reports every line that a host was made from.
func (im *importer) skipHost(h *host, cause string) {
	for _, source := range h.sources {
		im.report(source.at, skipped, "%s", cause)
	}
}
