package lease

import (
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// trustedNames are those at which clients look for a proxy, an IPv6 router or their mail settings, and believe what they find.
var trustedNames = []string{"wpad", "isatap", "autodiscover", "autoconfig"}

// mayHaveName reports whether a name is the host's own, or free for it to take: the first to use a name keeps it.
func (b *Book) mayHaveName(host Host, name string) bool {
	owner, taken := b.draft.Named(host.Network, name)
	return name != "" && !slices.Contains(trustedNames, name) && (!taken || owner == host.MAC)
}

func (b *Book) ownsName(l *Lease) bool {
	owner, _ := b.draft.Named(l.Network, l.Hostname)
	return owner == l.MAC
}

// takeName gives the host the name that it asks for, if it may have it.
func (b *Book) takeName(l *Lease) {
	if b.mayHaveName(l.Host, l.Hostname) && !b.ownsName(l) {
		b.draft.edit().names.Set(hostname{l.Network, l.Hostname}, l.MAC)
	}
}

// dropName frees the lease's name, unless the host's lease of the other family has it too.
func (b *Book) dropName(l *Lease) {
	for _, family := range []spec.Family{spec.IPv4, spec.IPv6} {
		other := b.LeaseOf(l.In(family))
		if family != l.Family && other != nil && other.Hostname == l.Hostname {
			return
		}
	}
	if b.ownsName(l) {
		b.draft.edit().names.Delete(hostname{l.Network, l.Hostname})
	}
}
