package packets

import (
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestAChangeAmongTwoHundredThousandFlowsReachesJustItsOwn(t *testing.T) {
	gw := Start(t, CrowdedForward, GameTo("10.77.0.41"))
	gw.OpenFlows(2_000, 5300)
	gw.OpenFlows(198_000, 5400)
	flows := gw.FlowCount()
	walks := gw.Status().GetActivity().GetFlowScans()
	defer gw.KeepsEntry("--proto", "udp", "--src", "198.51.100.150", "--sport", "2000")()

	response := gw.Update(Upserting(GameTo("10.77.0.42")))
	Equal(t, "the walks", response.GetStatus().GetActivity().GetFlowScans(), walks+1)
	Equal(t, "the flows to the new target", len(gw.EntryIDs("--proto", "udp", "--reply-src", "10.77.0.42")), 2_000)
	Equal(t, "the flows in all", gw.FlowCount(), flows)
}
