package render

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Unapplied gives a line for each resource that is pending or has failed.
func (v View) Unapplied(s *pb.Status) string { return v.lines(unapplied(s)) }

// Board gives the headline and what is not applied, in at most the given
// number of lines, which is at least two. It is meant to be redrawn.
func (v View) Board(s *pb.Status, height int) string {
	waiting := unapplied(s)
	board := v.wrapped(v.Headline(s))
	for i, r := range waiting {
		longer := board + v.wrapped(v.line(r))
		spare := min(len(waiting)-1-i, 1) // for the line that counts the rest
		if strings.Count(longer, "\n")+spare > height {
			return board + fmt.Sprintf("and %d more\n", len(waiting)-i)
		}
		board = longer
	}
	return board
}

var colorCode = regexp.MustCompile("\x1b\\[[0-9]+m")

// wrapped breaks a line between its words, so that it fits the terminal. A redrawn line that is too long would lose its end.
func (v View) wrapped(line string) string {
	const indent = "\n    "
	var b strings.Builder
	column := 0
	for i, word := range strings.Split(strings.TrimSuffix(line, "\n"), " ") {
		width := utf8.RuneCountInString(colorCode.ReplaceAllString(word, ""))
		switch {
		case i == 0:
		case v.Width > 0 && column+1+width > v.Width:
			b.WriteString(indent)
			column = len(indent) - 1
		default:
			b.WriteString(" ")
			column++
		}
		b.WriteString(word)
		column += width
	}
	return b.String() + "\n"
}

// Settled gives a line for each resource that was not applied before, and now
// is applied or gone.
func (v View) Settled(before, now *pb.Status) string {
	var b strings.Builder
	current := byPath(resources(now))
	for _, was := range unapplied(before) {
		r, exists := current[was.path]
		if !exists {
			b.WriteString(was.path + " removed\n")
		} else if r.applied() {
			b.WriteString(v.line(r))
		}
	}
	return b.String()
}

// Progress gives a line for each change in what a status waits for. Before the
// first status, before is nil.
func (v View) Progress(before, now *pb.Status) string {
	var b strings.Builder
	b.WriteString(v.Settled(before, now))
	if now.GetReason() != "" && now.GetReason() != before.GetReason() {
		b.WriteString(v.Headline(now))
	}
	known := byPath(unapplied(before))
	for _, r := range unapplied(now) {
		was, ok := known[r.path]
		if !ok || v.line(was) != v.line(r) {
			b.WriteString(v.line(r))
		}
	}
	return b.String()
}

func (v View) lines(all []resource) string {
	var b strings.Builder
	for _, r := range all {
		b.WriteString(v.line(r))
	}
	return b.String()
}

func byPath(all []resource) map[string]resource {
	index := make(map[string]resource, len(all))
	for _, r := range all {
		index[r.path] = r
	}
	return index
}
