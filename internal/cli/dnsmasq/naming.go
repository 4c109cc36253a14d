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

// nameHosts gives each host a unique name. A made-up one ends in the MAC, so it does
// not shift when other hosts come and go.
func (im *importer) nameHosts() {
	taken := map[spec.Name]bool{}
	if im.Into != nil {
		for r := range im.Into.Reservations().All() {
			taken[r.Name.Key()] = true
		}
	}
	isFree := func(name string) bool { return name != "" && !taken[spec.Name(name).Key()] }

	// Names that can stay as they are go first, so that none is lost to a changed one.
	var toRename []*host
	for _, h := range im.hosts {
		if label(h.name) == h.name && isFree(h.name) {
			taken[spec.Name(h.name).Key()] = true
		} else {
			toRename = append(toRename, h)
		}
	}
	for _, h := range toRename {
		stem := label(h.name)
		name := stem
		for attempt := 1; !isFree(name); attempt++ {
			name = madeUpName(stem, h.mac, attempt)
		}
		taken[spec.Name(name).Key()] = true

		switch h.name {
		case "": // it had no name to lose
		case stem:
			im.report(h.at, changed, "the name %s is taken, and becomes %s", spec.Quote(h.name), name)
		default:
			im.report(h.at, changed, "the name %s is not one DNS label, and becomes %s", spec.Quote(h.name), name)
		}
		h.renamed = name != stem
		h.name = name
	}
}

// madeUpName gives "db-02000000000a" at the first attempt, and "db-02000000000a-2" at the second.
func madeUpName(stem string, mac spec.MAC, attempt int) string {
	suffix := fmt.Sprintf("-%x", mac[:])
	if attempt > 1 {
		suffix += fmt.Sprint("-", attempt)
	}
	return fmt.Sprintf("%.*s%s", maxName-len(suffix), cmp.Or(stem, "host"), suffix)
}

// label makes one DNS label of a name. Its domain is dropped, since the network has its own.
func label(name string) string {
	name, _, _ = strings.Cut(name, ".")
	name = notInName.ReplaceAllString(name, "-")
	return strings.Trim(name[:min(len(name), maxName)], "-")
}
