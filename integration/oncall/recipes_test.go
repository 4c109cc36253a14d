package oncall

import (
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// follow runs a recipe of the manual as root on the gateway, and returns its output.
func follow(gw *Gateway, recipe string) string {
	gw.T.Helper()
	commands := strings.ReplaceAll(InManual(gw.T, "on-call.md", "## "+recipe, "sh"), "/var/log/gwagent", gw.LogDir())
	return gw.Run("env", "--chdir", gw.Dir, "GWAGENT_SOCKET="+gw.Socket, "sh", "-ec", commands)
}

func TestTheRecipeUndoesABadPush(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	gw.Apply()
	Mentions(t, follow(gw, "Undo a bad push"), "+0 ~0 -2", "2 to add", "generation 3: 2 added")
	a.Receives(x.ControlToA())
}

func TestTheRecipeChangesTheFirewallSafely(t *testing.T) {
	gw := Start(t)
	Serve(t, gw.Lab.Gateway, "sshd", TCP, ":22")
	gw.File("gateway.yaml", gw.CLI("get").Exits(0)+InManual(t, "spec.md", "### Protecting the gateway", "yaml"))
	Mentions(t, follow(gw, "Change the firewall over SSH safely"), "default_local: allow -> drop", "unconfirmed: generation 2", "generation 2 stays")
	gw.Stop()
	gw.Start()
	Equal(t, "the generation", gw.Spec().GetGeneration(), 2)
	gw.Host(MacA).At("10.77.0.20").Reaches(TCP, "10.77.0.1:22")
}

func TestTheRecipeFindsWhoChangedARule(t *testing.T) {
	const rule = "name: ssh, direction: local, protocol: tcp, ports: 22, sources: "
	gw := Start(t, FirewallRules(rule+"198.51.100.0/24"))
	gw.Update(&pb.UpdateRequest{Upsert: FirewallRules(rule + "0.0.0.0/0"), Comment: "for the contractor"})
	gw.Update(Upserting(SSHToA))
	output := follow(gw, "Find who changed a rule")
	Mentions(t, output, "generation 2, ", "by uid:0: for the contractor", "198.51.100.0/24", "0.0.0.0/0")
	Omits(t, output, "generation 3")
}

func TestTheRecipeFindsTheHeavyHost(t *testing.T) {
	gw, a, b, x := TwoHosts(t, db)
	x.Receives(b.ControlOutward())
	uploads(a, x)
	lines := strings.Split(follow(gw, "Find the heavy host"), "\n")
	Mentions(t, lines[1], "db", "10.77.0.20")
	Mentions(t, lines[len(lines)-2], "(db)", "198.51.100.7:9000")
}

func TestTheRecipeAnswersAnAbuseComplaint(t *testing.T) {
	gw, a, b, x := TwoHosts(t, db, FromYAML(InManual(t, "on-call.md", "## Answer an abuse complaint", "yaml")))
	x.Receives(b.ControlOutward())
	Reads(t, "the source outside", x.Receives(a.UDPFlow("10.77.0.20:40123", "198.51.100.7:9").Send()).From, "203.0.113.10:40123")
	gw.Run("conntrack", "--flush")
	gw.LogsFlow("event=close", "reservation=db")
	output := follow(gw, "Answer an abuse complaint")
	Equal(t, "the lines that name the host", strings.Count(output, `"mac":"`+MacA+`","reservation":"db"`), 2)
	Omits(t, output, "10.77.0.21")
}

func TestTheRecipeFindsAMistypedMAC(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Dynamic: new(false)}, Reserved("db", "02:77:00:00:00:a0", "10.77.0.20"))
	Check(t, gw.Host(MacA).Script().Conn.Send(lab.Discover()))
	refuses(gw, MacA, "NOT_RESERVED")
	Mentions(t, follow(gw, "Find a mistyped MAC"), "refused: "+MacA+" in app", "NOT_RESERVED")
}
