package pair

import (
	"os/exec"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestTheDemoOfAPairNarratesItsGap(t *testing.T) {
	gw := newPair(t).Members[0]
	story := Spawn(t, gw.Lab.Gateway, exec.Command("gwagent", "demo", "--pair")).Exits(0)
	Mentions(t, story, "is elected", "sees it as 203.0.113.10:", "is active", "in the same connection, after a gap of", "renews 10.77.0.1")

	withoutPrograms := exec.Command("gwagent", "demo", "--pair")
	withoutPrograms.Env = []string{}
	Mentions(t, Spawn(t, gw.Lab.Gateway, withoutPrograms).Exits(1), "install keepalived and conntrackd")
}
