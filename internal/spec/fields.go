package spec

import (
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
)

// This file reads the fields of a message, and records what is wrong with them.
// A parser's check methods return false only once a violation has been recorded.

// read parses text, or records why it cannot and returns the zero value.
func read[T any](p *parser, at place, text string, parse func(string) (T, error)) (value T, ok bool) {
	if p.gaveUp() {
		return value, false
	}
	value, err := parse(text)
	if err == nil {
		return value, true
	}
	p.count()
	if p.hasRoom() {
		p.keep(Violation{Reason: problem.BadValue, Path: at.String(), Value: clip(text), Message: err.Error()})
	}
	return value, false
}

// require is read for a field that has no default.
func require[T any](p *parser, at place, text string, parse func(string) (T, error)) (value T, ok bool) {
	if !given(text) {
		p.refuse(at, "is required")
		return value, false
	}
	return read(p, at, text, parse)
}

// optional is read for a field whose default is the zero value.
func optional[T any](p *parser, at place, text string, parse func(string) (T, error)) (value T) {
	if given(text) {
		value, _ = read(p, at, text, parse)
	}
	return value
}

// readAll reads a repeated field, and leaves out the bad elements.
func readAll[T any](p *parser, at place, texts []string, parse func(string) (T, error)) []T {
	var values []T
	for i, text := range texts {
		if value, ok := read(p, at.item(i), text, parse); ok {
			values = append(values, value)
		}
	}
	return values
}

// checkLimit refuses a list that is too long.
func (p *parser) checkLimit(at place, entries, limit int) bool {
	if entries > limit {
		p.refuse(at, "has %d entries, and the limit is %d", entries, limit)
	}
	return entries <= limit
}

// macs reads a set of MACs, and returns it sorted.
func (p *parser) macs(at place, texts []string, limit int) []MAC {
	if !p.checkLimit(at, len(texts), limit) {
		return nil
	}
	macs := readAll(p, at, texts, ParseMAC)
	slices.SortFunc(macs, MAC.Compare)
	return slices.Compact(macs)
}

// checkExactlyOne reports whether just one of two alternative fields is given.
func (p *parser) checkExactlyOne(at place, field, text, otherField, otherText string) bool {
	switch {
	case given(text) && given(otherText):
		p.conflict(at.dot(otherField), otherText, "cannot be given together with", at.dot(field))
	case !given(text) && !given(otherText):
		p.refuse(at, "needs %s or %s", field, otherField)
	default:
		return true
	}
	return false
}

// orTrue is the value of a boolean that defaults to true.
func orTrue(b *bool) bool { return b == nil || *b }

// sourceOf returns a resource's message, or an empty one if there is none.
func sourceOf[M any, P *M](meta Meta) P {
	if message, _ := meta.Source.(P); message != nil {
		return message
	}
	return new(M)
}
