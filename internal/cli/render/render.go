// Package render turns the API's messages into text. It does no I/O and reads
// no clock, and nothing that came in a message can control a terminal.
package render

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// View is how to show things.
type View struct {
	Now   time.Time // ages count from it, and times of day are in its zone
	Color bool
	Width int      // of the terminal, or 0 if there is none
	Spec  *pb.Spec // whose ports and actions a status is shown with, if there is one
	All   bool     // list applied resources however many there are
}

// color is an ANSI graphic rendition.
type color string

const (
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

func (v View) paint(c color, text string) string {
	if !v.Color {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Line spells out every character of text that is not printable, as "\x1b" or "\n".
func Line(text string) string {
	return escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// Lines is like [Line], but keeps line breaks.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// escape replaces each character that is not printable with its spelling.
func escape(text string, spell func(rune) string) string {
	var b strings.Builder
	for _, r := range text { // invalid bytes come as U+FFFD
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(spell(r))
		}
	}
	return b.String()
}

// table aligns cells in columns. Only the note that ends each row may have colour,
// because the escape codes would count toward a column's width.
type table struct {
	text   strings.Builder
	writer *tabwriter.Writer
}

func newTable(headings []string, noteHeading string) *table {
	t := &table{}
	t.writer = tabwriter.NewWriter(&t.text, 0, 0, 2, ' ', 0)
	t.row(headings, noteHeading)
	return t
}

func (t *table) row(cells []string, note string) {
	for _, cell := range cells {
		fmt.Fprint(t.writer, orElse(cell, "-"), "\t")
	}
	fmt.Fprintln(t.writer, note)
}

func (t *table) String() string {
	_ = t.writer.Flush() // a Builder never fails
	return t.text.String()
}

// orElse returns text made safe, or absent if it is empty.
func orElse(text, absent string) string {
	if text == "" {
		return absent
	}
	return Line(text)
}

// shortened cuts text to so many characters, and marks the cut.
func shortened(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-len("...")]) + "..."
	}
	return text
}

// withReason joins a message for people and a reason for programs.
func withReason(message, reason string) string {
	if message == "" || reason == "" {
		return Line(message + reason)
	}
	return Line(message + " (" + reason + ")")
}

// count gives "1 flow" or "2 flows".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// span gives a duration's two largest units, as in "2d3h" or "1m30s".
func span(d time.Duration) string {
	const (
		minute = 60
		hour   = 60 * minute
		day    = 24 * hour
	)
	pair := func(large int64, largeUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprintf("%d%s", large, largeUnit)
		}
		return fmt.Sprintf("%d%s%d%s", large, largeUnit, small, smallUnit)
	}
	s := int64(d.Abs().Round(time.Second) / time.Second)
	switch {
	case s >= day:
		return pair(s/day, "d", s%day/hour, "h")
	case s >= hour:
		return pair(s/hour, "h", s%hour/minute, "m")
	case s >= minute:
		return pair(s/minute, "m", s%minute, "s")
	default:
		return fmt.Sprintf("%ds", s)
	}
}

// relative returns "in 5s", "5s ago", or nothing for an absent time.
func (v View) relative(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	d := t.AsTime().Sub(v.Now)
	if d > 0 {
		return "in " + span(d)
	}
	return span(d) + " ago"
}

// due says until when a move waits, as the end of a sentence. It gives the
// time of day too, which stays true in a log.
func (v View) due(deadline *timestamppb.Timestamp) string {
	if deadline == nil {
		return ""
	}
	at := deadline.AsTime().In(v.Now.Location())
	return fmt.Sprintf(", due %s at %s", v.relative(deadline), at.Format(time.TimeOnly))
}
