package dhcpd

import "strings"

const maxLabel = 63

// cleanHostname makes one DNS label of whatever a client calls itself.
func cleanHostname(raw string) string {
	raw, _, _ = strings.Cut(raw, "\x00")
	raw, _, _ = strings.Cut(raw, ".")
	words := strings.FieldsFunc(strings.ToLower(raw), func(r rune) bool {
		return r != '-' && (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	label := strings.Join(words, "-")
	label = strings.Trim(label[:min(len(label), maxLabel)], "-")
	if label == "localhost" {
		return ""
	}
	return label
}

// firstLabel takes a name as DNS encodes it, with each label after its length.
func firstLabel(name []byte) []byte {
	if len(name) == 0 || int(name[0]) >= len(name) {
		return nil
	}
	return name[1:][:name[0]]
}
