package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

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
	gw := start(t, many)
	gw.converges()

	element := regexp.MustCompile(`\d+ : [\d.]+ \. \d+`)
	got := element.FindAllString(gw.run("nft", "--stateless", "list", "map", "inet", "gwagent", "pat4"), -1)
	slices.Sort(got)
	equal(t, "the map's elements", strings.Join(got, "\n"), strings.Join(want, "\n"))

	last := gw.host(macA).at("10.77.0.69")
	reads(t, "the last forward's target", last.receives(gw.outside.send(tcp, "203.0.113.10:29999")).To, "10.77.0.69:29999")
}

// Operators save and restore rulesets, and nft cannot read all that it can print.
func TestTheListedRulesetLoadsAgain(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	gw.cli("apply", "-f", samples+"valid/pat.yaml").exits(0)
	gw.stop()

	saved := gw.run("nft", "list", "ruleset")
	gw.run("nft", "flush", "ruleset")
	gw.run("nft", "--file", gw.file("saved.nft", saved))

	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	a.serve("A", tcp, ":22")
	x.serve("X", tcp, ":443")
	reads(t, "the forward's target", x.call(tcp, "203.0.113.10:2023").To, "10.77.0.20:22")
	reads(t, "the source outside", a.call(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.10")
}
