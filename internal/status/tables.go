package status

import (
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// tableWarnings compares the limits of the conntrack and neighbour tables with the number of hosts that DHCP knows of.
func (b *builder) tableWarnings() []*problem.Problem {
	hosts := map[spec.Family]uint64{}
	for scope, usage := range b.health.Pools {
		hosts[scope.Family] += uint64(usage.Held)
	}
	return b.Kernel.TableWarnings(hosts)
}
