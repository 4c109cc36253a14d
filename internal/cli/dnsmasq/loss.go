package dnsmasq

import (
	"cmp"
	"fmt"
)

// place is a line of a file.
type place struct {
	file  string // empty for the only input
	order int    // in which the file was opened
	line  int
}

func (p place) String() string {
	if p.file == "" {
		return fmt.Sprint("line ", p.line)
	}
	return fmt.Sprintf("%s, line %d", p.file, p.line)
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.order, q.order), cmp.Compare(p.line, q.line))
}

// Loss is something on a line that the reservations do not carry over.
type Loss struct {
	at    place
	kind  lossKind
	cause string
}

type lossKind string

const (
	skipped lossKind = "skipped" // none of the line is carried over
	changed lossKind = "changed"
	warning lossKind = "warning" // it is carried over, but needs the operator's hand
)

func (l Loss) String() string { return fmt.Sprintf("%s: %s: %s", l.at, l.kind, l.cause) }

func (im *importer) report(at place, kind lossKind, format string, args ...any) {
	im.losses = append(im.losses, Loss{at, kind, fmt.Sprintf(format, args...)})
}
