package packets

import (
	"fmt"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The range splits into blocks of 1, 2, 8 and 1 ports, and its neighbours have other sources.
var restrictedRange = []*pb.Forward{
	{Name: "range", Protocol: "udp", PublicPort: "8005-8016", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.64/27", "198.51.100.9"}},
	{Name: "below", Protocol: "udp", PublicPort: "8004", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.96/27"}},
	{Name: "above", Protocol: "udp", PublicPort: "8017-8023", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.96/27"}},
	{Name: "tcp", Protocol: "tcp", PublicPort: "8005-8016", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.96/27"}},
}

func admitsOnlyItsSources(gw *Gateway, a *Host) {
	gw.T.Helper()
	x := gw.Outside
	for port := 8005; port <= 8016; port++ {
		public := fmt.Sprint("203.0.113.10:", port)
		a.Receives(x.SendFrom("192.0.2.64", UDP, public))
		a.Receives(x.SendFrom("198.51.100.9", UDP, public))
		strangers := []Probe{
			x.SendFrom("192.0.2.63", UDP, public), x.SendFrom("192.0.2.96", UDP, public),
			x.SendFrom("198.51.100.8", UDP, public), x.SendFrom("192.0.2.64", TCP, public),
		}
		a.ReceivesOnly(x.SendFrom("192.0.2.95", UDP, public), strangers...)
	}
	for _, public := range []string{"203.0.113.10:8004", "203.0.113.10:8017"} {
		stranger := x.SendFrom("192.0.2.64", UDP, public)
		a.ReceivesOnly(x.SendFrom("192.0.2.96", UDP, public), stranger)
	}
}

func TestEachPortOfARangeAdmitsOnlyItsForwardsSources(t *testing.T) {
	gw := Start(t, restrictedRange[0], restrictedRange[1], restrictedRange[2], restrictedRange[3])
	a := gw.Host(MacA).At("10.77.0.20")
	admitsOnlyItsSources(gw, a)

	// Operators save and load rulesets.
	gw.Stop()
	gw.Run("nft", "--file", gw.File("saved.nft", "flush ruleset\n"+gw.Run("nft", "list", "ruleset")))
	admitsOnlyItsSources(gw, a)
	gw.Start()
	gw.Converges()
	admitsOnlyItsSources(gw, a)
}

// The kernel resizes such a set in the background, and a dump of it meanwhile omits elements.
func TestManySourcesLoadInOneCommitAndReadBackWithoutARepair(t *testing.T) {
	gw := Start(t)
	many := &pb.Forward{Name: "many", Protocol: "udp", PublicPort: "53000", PrivateIp: "10.77.0.20"}
	for i := range 20000 {
		many.Sources = append(many.Sources, fmt.Sprintf("198.18.%d.%d", 2*i>>8, 2*i&255))
	}
	before := gw.Status().GetActivity()
	gw.Apply(many)
	// Any transaction has the whole table read again.
	gw.Run("nft", "add table inet other")
	after := gw.AwaitStatus("the table is read again", func(s *pb.Status) bool { return s.GetActivity().GetPasses() > before.GetPasses()+1 }).GetActivity()
	Equal(t, "the commits", after.GetCommits()-before.GetCommits(), 1)
	Equal(t, "the repairs", after.GetDriftRepairs(), 0)

	a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	stranger := x.SendFrom("198.18.100.1", UDP, "203.0.113.10:53000")
	a.ReceivesOnly(x.SendFrom("198.18.100.2", UDP, "203.0.113.10:53000"), stranger)
}
