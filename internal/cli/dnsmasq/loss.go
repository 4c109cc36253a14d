package dnsmasq

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// place is a line of a file. It is zero for what concerns no one line.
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

// Loss is something on a line that the import does not carry over.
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

func (l Loss) String() string {
	if l.at == (place{}) {
		return fmt.Sprintf("%s: %s", l.kind, l.cause)
	}
	return fmt.Sprintf("%s: %s: %s", l.at, l.kind, l.cause)
}

func (im *importer) report(at place, kind lossKind, format string, args ...any) {
	im.losses = append(im.losses, Loss{at, kind, fmt.Sprintf(format, args...)})
}

// These match what sets two losses of one kind apart: quoted values and the names in paths, and then addresses and line numbers.
var (
	values  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\[[^]]*]`)
	numbers = regexp.MustCompile(`\S*\d\S*`)
)

// maxPlaces is how many further lines a summary names.
const maxPlaces = 5

// Summarise returns a line for each kind of loss: its first case, and where the others are.
func Summarise(losses []Loss) (lines []string) {
	var kinds []string
	cases := map[string][]Loss{}
	for _, l := range losses {
		kind := string(l.kind) + numbers.ReplaceAllString(values.ReplaceAllString(l.cause, ""), "")
		if l.at == (place{}) {
			kind = l.cause // there is no line to look it up in
		}
		known := cases[kind]
		if known == nil {
			kinds = append(kinds, kind)
		}
		if known == nil || known[len(known)-1] != l {
			cases[kind] = append(known, l)
		}
	}
	for _, kind := range kinds {
		lines = append(lines, cases[kind][0].String()+likewise(cases[kind][1:]))
	}
	return lines
}

func likewise(others []Loss) string {
	if len(others) == 0 {
		return ""
	}
	var places []string
	for _, l := range others {
		places = append(places, l.at.String())
	}
	places = slices.Compact(places)
	if len(places) > maxPlaces {
		places = append(places[:maxPlaces], "...")
	}
	return fmt.Sprintf(" (and %d more like it: %s)", len(others), strings.Join(places, "; "))
}
