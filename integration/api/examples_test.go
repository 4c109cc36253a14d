package api

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestTheFullSampleDoesWhatEachLineSays(t *testing.T) {
	gw := NewGateway(t)
	segment := gw.AddLink("lan1", "02:77:00:00:01:01")
	x := gw.Outside
	gw.Start()
	gw.CLI("apply", "--wait", "-f", Samples+"valid/full.yaml").Exits(0)
	Equal(t, "the warnings", ReasonsOf(gw.Status().GetWarnings()), []string{"NO_IPV6_UPLINK"})

	db, web, vault := gw.Host(MacA).Script(), gw.Host(MacB).Script(), gw.HostOn(segment, MacC).Script()
	lease := db.Lease()
	Reads(t, "db's address", lease.Address(), "10.77.0.20")
	Reads(t, "db's extra route", extraRoute(lease), "10.88.0.0/16 10.77.0.5")
	webIP := web.Lease().Address().String()
	vault.Ignored(lab.Discover())
	db.At("10.77.0.20")
	web.At(webIP)
	vault.At("10.78.0.20")
	gw.Converges()
	Equal(t, "web's name", db.Resolve(GatewayIP, "web.app.internal"), []string{webIP})
	Equal(t, "an outside name", db.Resolve(GatewayIP, "example.org"), []string{lab.Peer.String()})

	Equal(t, "db's source", gw.LeavesFrom(db.Host, "10.77.0.20"), "203.0.113.11")
	Equal(t, "web's source", gw.LeavesFrom(web.Host, webIP), "203.0.113.13")
	forbidden := []Probe{vault.ControlOutward()}
	for _, port := range []string{"25", "465", "587", "2525"} {
		mail := db.Send(TCP, "198.51.100.7:"+port)
		db.Sees("a reset", mail.Refusal)
		forbidden = append(forbidden, mail)
	}
	x.ReceivesOnly(db.Send(TCP, "198.51.100.7:26"), forbidden...)

	stranger, office := x.Send(TCP, PublicSSH), x.SendFrom("198.51.100.7", TCP, PublicSSH)
	db.ReceivesOnly(office, stranger)
	Reads(t, "the forward's target", db.Receives(office).To, "10.77.0.20:22")
	plain := x.Send(TCP, "203.0.113.13:80")
	web.ReceivesOnly(x.Send(TCP, "203.0.113.13:443"), plain)

	otherPort, back := db.Send(TCP, "10.78.0.20:22"), vault.Send(TCP, "10.77.0.20:8200")
	vault.ReceivesOnly(db.Send(TCP, "10.78.0.20:8200"), otherPort)
	db.ReceivesOnly(x.SendFrom("198.51.100.7", TCP, PublicSSH), back)

	Equal(t, "the draining address", gw.Status().GetNetworks()[0].GetDraining()[0].GetIp(), "203.0.113.12")
	Mentions(t, gw.Run("nft", "list", "set", "inet", "gwagent", "limit4_20000"), "10.77.0.20 ct count over 20000")
	Mentions(t, strings.Join(gw.SysctlLines(), " "), "udp_timeout_stream:30 ", "tcp_timeout_established:1200 ")
}

var (
	exampleSpec    = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	exampleCommand = regexp.MustCompile(`(?m)^\$ gwagent (.*)\n(.*\n)`)
)

// Each section of the page has a spec, then commands and the first line that they print.
func TestTheDocumentedExamplesLoadAndAnswerAsShown(t *testing.T) {
	page, err := os.ReadFile(InRepository("docs/examples.md"))
	Check(t, err)
	sections := strings.Split(string(page), "\n## ")[1:]
	Equal(t, "the number of examples", len(sections), 3)
	gw := NewGateway(t)
	gw.Host(MacA).At("10.77.0.20").At("10.77.0.21")
	gw.Start()
	for _, section := range sections {
		gw.CLI("apply", "--wait", "-f", gw.File("example.yaml", exampleSpec.FindStringSubmatch(section)[1])).Exits(0)
		Equal(t, "the warnings", ReasonsOf(gw.Status().GetWarnings()), nil)
		commands := exampleCommand.FindAllStringSubmatch(section, -1)
		Equal(t, "the section has commands", len(commands) > 0, true)
		for _, command := range commands {
			Mentions(t, gw.CLI(strings.Fields(command[1])...).Exits(0), command[2])
		}
	}
}
