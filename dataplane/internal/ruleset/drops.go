package ruleset

import (
	"strings"

	"github.com/gwagent/gwagent/internal/problem"
)

// Causes lists the reasons for which the table drops a packet. Each has a counter.
var Causes = []problem.Reason{
	problem.Spoofed, problem.Invalid, problem.FlowCut, problem.Unsolicited, problem.SourceNotListed, problem.NoTarget,
	problem.NoOutbound, problem.LinkLocal, problem.InternalDefault, problem.IngressDefault, problem.EgressDefault,
	problem.DeniedByRule, problem.ConnectionLimit, problem.NetworkFailed,
	problem.DefaultRouteElsewhere, problem.LocalDefault,
}

// DropCounter names the counter of a cause.
func DropCounter(cause problem.Reason) string { return "drop_" + strings.ToLower(string(cause)) }
