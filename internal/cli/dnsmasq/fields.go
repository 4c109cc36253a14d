package dnsmasq

import (
	"iter"
	"strings"
	"unicode"
)

// This file knows dnsmasq's quoting: between double quotes, a comma, a "#" and a space are plain text.

// field is one of a value's parts, which commas set apart.
type field struct {
	text   string
	quoted bool // so it is text, whatever it looks like
}

var unescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\t`, "\t", `\n`, "\n", `\r`, "\r", `\b`, "\b", `\e`, "\x1b", `"`, "")

// unquoted yields the bytes of text that are outside quotes, with their places.
func unquoted(text string) iter.Seq2[int, byte] {
	return func(yield func(int, byte) bool) {
		inQuotes := false
		for i := 0; i < len(text); i++ {
			switch {
			case text[i] == '"':
				inQuotes = !inQuotes
			case inQuotes && text[i] == '\\':
				i++
			case !inQuotes && !yield(i, text[i]):
				return
			}
		}
	}
}

func withoutComment(line string) string {
	for i, c := range unquoted(line) {
		if c == '#' && (i == 0 || unicode.IsSpace(rune(line[i-1]))) {
			return strings.TrimSpace(line[:i])
		}
	}
	return strings.TrimSpace(line)
}

func parseField(raw string) field {
	text := strings.TrimSpace(raw)
	if !strings.Contains(text, `"`) {
		return field{text: text}
	}
	return field{text: unescaper.Replace(text), quoted: true}
}

// cutField returns the first field of a value, and the rest as it is written.
func cutField(value string) (first field, rest string, hasRest bool) {
	for i, c := range unquoted(value) {
		if c == ',' {
			return parseField(value[:i]), value[i+1:], true
		}
	}
	return parseField(value), "", false
}

// textsOf returns the texts of a value's fields. There is always one.
func textsOf(value string) (texts []string) {
	for more := true; more; {
		var f field
		f, value, more = cutField(value)
		texts = append(texts, f.text)
	}
	return texts
}

// nth is empty for a field that is not given.
func nth(texts []string, i int) string {
	if i < len(texts) {
		return texts[i]
	}
	return ""
}
