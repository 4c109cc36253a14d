package host

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
)

// A dry run asks about the routers of a spec that is not in force.
func TestAskingAboutOtherRoutersLeavesTheWatchAlone(t *testing.T) {
	inForce := []plan.Router{{Link: 2, Addr: netip.MustParseAddr("192.0.2.1")}}
	previewed := []plan.Router{{Link: 3, Addr: netip.MustParseAddr("198.51.100.1")}}
	var h Host
	h.WatchRouters(inForce)
	h.SilentRouters(previewed)
	if !slices.Equal(h.routers.routers, inForce) {
		t.Errorf("the watched routers are %v, want %v", h.routers.routers, inForce)
	}
}
