package dnsmasq

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

const maxName = 63

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// name gives each host a unique name. A made-up one ends in the MAC, so it does
// not shift when other hosts come and go.
func (im *importer) name() {
	taken := map[spec.Name]bool{}
	if im.into != nil {
		for _, r := range im.into.Reservations {
			taken[r.Name.Key()] = true
		}
	}
	take := func(name string) bool {
		key := spec.Name(name).Key()
		free := name != "" && !taken[key]
		taken[key] = true
		return free
	}

	// Names that can stay as they are go first, so that none is lost to a changed one.
	var rest []*host
	for _, h := range im.hosts {
		if label(h.name) != h.name || !take(h.name) {
			rest = append(rest, h)
		}
	}
	for _, h := range rest {
		stem := label(h.name)
		name := stem
		for n := 1; !take(name); n++ {
			suffix := fmt.Sprintf("-%x", h.mac[:])
			if n > 1 {
				suffix += fmt.Sprint("-", n)
			}
			name = fmt.Sprintf("%.*s%s", maxName-len(suffix), cmp.Or(stem, "host"), suffix)
		}
		if h.name != "" && stem == h.name {
			im.note(h.line, "the name %s is taken, and becomes %s", spec.Quote(h.name), name)
		} else if h.name != "" {
			im.note(h.line, "the name %s is not one DNS label, and becomes %s", spec.Quote(h.name), name)
		}
		h.name = name
	}
}

// label drops a name's domain, for which the network's stands, and what a name may not hold.
func label(name string) string {
	name, _, _ = strings.Cut(name, ".")
	name = notInName.ReplaceAllString(name, "-")
	return strings.Trim(name[:min(len(name), maxName)], "-")
}
