package spec

import (
	"slices"
	"strings"
)

// MaxRelays is how many relays a network can list.
const MaxRelays = 64

const noRelays = "none"

// Relays says which machines of a network may ask DHCP for other hosts.
type Relays struct {
	// Restricted is false by default. Anyone may then ask for a host that has not been heard directly.
	Restricted bool
	MACs       []MAC // sorted
}

// Lists reports whether a machine may ask for any host.
func (r Relays) Lists(mac MAC) bool { return slices.Contains(r.MACs, mac) }

// IsOneHost reports whether the frames from a MAC all count as one host's. Without the agent's DHCP that
// is unknown: behind a cloud's router, and in some clouds without one, every host has the same MAC.
func (d *DHCP) IsOneHost(mac MAC) bool { return d.Enabled && !d.Relays.Lists(mac) }

func (p *parser) relays(at place, texts []string) Relays {
	isNone := func(text string) bool { return strings.EqualFold(strings.TrimSpace(text), noRelays) }
	relays := Relays{Restricted: len(texts) > 0}
	switch {
	case len(texts) == 1 && isNone(texts[0]):
	case slices.ContainsFunc(texts, isNone):
		p.refuse(at, "takes either MACs or %q, and not both", noRelays)
	default:
		relays.MACs = p.macs(at, texts, MaxRelays)
	}
	return relays
}

func (r Relays) canonical() []string {
	if r.Restricted && len(r.MACs) == 0 {
		return []string{noRelays}
	}
	return formatAll(r.MACs)
}
