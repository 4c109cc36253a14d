package integration

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
)

func TestTheFullSampleDoesWhatEachLineSays(t *testing.T) {
	gw := newGateway(t)
	segment, x := gw.addLink("lan1", "02:77:00:00:01:01"), gw.outside
	gw.start()
	gw.cli("apply", "--wait", "-f", samples+"valid/full.yaml").exits(0)
	equal(t, "the warnings", reasonsOf(gw.status().GetWarnings()), []string{"NO_IPV6_UPLINK"})

	db, web, vault := gw.host(macA).script(), gw.host(macB).script(), gw.hostOn(segment, macC).script()
	lease := db.lease()
	reads(t, "db's address", lease.Address(), "10.77.0.20")
	reads(t, "db's extra route", extraRoute(lease), "10.88.0.0/16 10.77.0.5")
	webIP := web.lease().Address().String()
	vault.ignored(lab.Discover())
	db.at("10.77.0.20")
	web.at(webIP)
	vault.at("10.78.0.20")
	gw.converges()
	equal(t, "web's name", db.resolve(gatewayIP, "web.app.internal"), []string{webIP})
	equal(t, "an outside name", db.resolve(gatewayIP, "example.org"), []string{lab.Peer.String()})

	equal(t, "db's source", gw.leavesFrom(db.host, "10.77.0.20"), "203.0.113.11")
	equal(t, "web's source", gw.leavesFrom(web.host, webIP), "203.0.113.13")
	forbidden := []probe{vault.controlOutward()}
	for _, port := range []string{"25", "465", "587", "2525"} {
		mail := db.send(tcp, "198.51.100.7:"+port)
		db.sees("a reset", mail.refusal)
		forbidden = append(forbidden, mail)
	}
	x.receivesOnly(db.send(tcp, "198.51.100.7:26"), forbidden...)

	stranger, office := x.send(tcp, publicSSH), x.sendFrom("198.51.100.7", tcp, publicSSH)
	db.receivesOnly(office, stranger)
	reads(t, "the forward's target", db.receives(office).To, "10.77.0.20:22")
	plain := x.send(tcp, "203.0.113.13:80")
	web.receivesOnly(x.send(tcp, "203.0.113.13:443"), plain)

	otherPort, back := db.send(tcp, "10.78.0.20:22"), vault.send(tcp, "10.77.0.20:8200")
	vault.receivesOnly(db.send(tcp, "10.78.0.20:8200"), otherPort)
	db.receivesOnly(x.sendFrom("198.51.100.7", tcp, publicSSH), back)

	equal(t, "the draining address", gw.status().GetNetworks()[0].GetDraining()[0].GetIp(), "203.0.113.12")
	mentions(t, gw.run("nft", "list", "set", "inet", "gwagent", "limit4_20000"), "10.77.0.20 ct count over 20000")
	mentions(t, strings.Join(gw.sysctlLines(), " "), "udp_timeout_stream:30 ", "tcp_timeout_established:1200 ")
}

var (
	exampleSpec    = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	exampleCommand = regexp.MustCompile(`(?m)^\$ gwagent (.*)\n(.*\n)`)
)

// Each section of the page has a spec, then commands and the first line that they print.
func TestTheDocumentedExamplesLoadAndAnswerAsShown(t *testing.T) {
	page, err := os.ReadFile("../docs/examples.md")
	check(t, err)
	sections := strings.Split(string(page), "\n## ")[1:]
	equal(t, "the number of examples", len(sections), 3)
	gw := newGateway(t)
	gw.host(macA).at("10.77.0.20").at("10.77.0.21")
	gw.start()
	for _, section := range sections {
		gw.cli("apply", "--wait", "-f", gw.file("example.yaml", exampleSpec.FindStringSubmatch(section)[1])).exits(0)
		equal(t, "the warnings", reasonsOf(gw.status().GetWarnings()), nil)
		commands := exampleCommand.FindAllStringSubmatch(section, -1)
		equal(t, "the section has commands", len(commands) > 0, true)
		for _, command := range commands {
			mentions(t, gw.cli(strings.Fields(command[1])...).exits(0), command[2])
		}
	}
}
