package packets

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestTenThousandForwardsAreAllInTheKernel(t *testing.T) {
	const count, firstPort = 10_000, 20_000
	many := &pb.Spec{}
	var want []string
	for i := range count {
		port, target := fmt.Sprint(firstPort+i), fmt.Sprint("10.77.0.", 20+i%50)
		many.Forwards = append(many.Forwards, &pb.Forward{Name: "f" + port, Protocol: "tcp", PublicPort: port, PrivateIp: target})
		want = append(want, fmt.Sprintf("%s : %s . %s", port, target, port))
	}
	gw := Start(t, many)
	gw.Converges()

	Equal(t, "the map's elements", strings.Join(gw.ForwardsInKernel(), "\n"), strings.Join(want, "\n"))

	last := gw.Host(MacA).At("10.77.0.69")
	Reads(t, "the last forward's target", last.Receives(gw.Outside.Send(TCP, "203.0.113.10:29999")).To, "10.77.0.69:29999")
}

// Operators save and restore rulesets, and nft cannot read all that it can print.
func TestTheListedRulesetLoadsAgain(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	gw.CLI("apply", "-f", Samples+"valid/pat.yaml").Exits(0)
	gw.Stop()

	saved := gw.Run("nft", "list", "ruleset")
	gw.Run("nft", "flush", "ruleset")
	gw.Run("nft", "--file", gw.File("saved.nft", saved))

	a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	a.Serve("A", TCP, ":22")
	x.Serve("X", TCP, ":443")
	Reads(t, "the forward's target", x.Call(TCP, "203.0.113.10:2023").To, "10.77.0.20:22")
	Reads(t, "the source outside", a.Call(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.10")
}
