package integration

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
)

func (p *process) prints(text string) {
	p.t.Helper()
	eventually(p.t, "it prints "+text, func() bool { return strings.Contains(p.output(), text) })
}

func TestAMoveShowsAsPlainLinesInAPipe(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).script()
	old := a.lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu"))).Address()

	apply := gw.cli("apply", "-f", samples+"valid/pat.yaml", "--wait")
	apply.prints("reservations[db] pending: holds 10.77.0.100; moves at its next renewal (AWAITING_RENEWAL), due in ")
	wait := gw.cli("wait")
	wait.prints("reservations[db] pending")
	row := regexp.MustCompile(`(?m)^10.77.0.100 +` + macA + ` +app +ubuntu +db +\S+ ago +\S+ ago +in \S+ +to 10.77.0.20: `)
	if leases := gw.cli("leases").exits(0); !row.MatchString(leases) {
		t.Errorf("no row like %s in:\n%s", row, leases)
	}
	mentions(t, gw.cli("wait", "--timeout", "1s").exits(1), "timed out")

	a.nakked(lab.Renew(old, gatewayIP))
	apply.prints("AWAITING_REQUEST")
	a.lease()
	for _, output := range []string{apply.exits(0), wait.exits(0)} {
		mentions(t, output, "reservations[db] applied: holds 10.77.0.20\n", "converged, generation 2\n")
		omits(t, output, "\x1b", "\r")
	}
	equal(t, "the moving leases", gw.cli("leases", "--moving").exits(0), "no leases\n")
}

func TestAMoveIsRedrawnOnATerminal(t *testing.T) {
	const erase = "\x1b[J"
	gw := start(t)
	a := gw.host(macA).script()
	a.lease()

	command := "gwagent apply --wait -f " + samples + "valid/pat.yaml --socket " + gw.socket
	terminal := spawn(t, gw.lab.Gateway, exec.Command("script", "--quiet", "--return", "--command", command, "/dev/null"))
	terminal.prints("holds 10.77.0.100")
	terminal.prints(erase)
	a.lease()

	output := terminal.exits(0)
	left := output[strings.LastIndex(output, erase):]
	mentions(t, left, "converged")
	omits(t, left, "pending")
}

func TestMovesAreLoggedAndRenewalsAreNot(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).script()
	old := a.lease().Address()
	for range 5 {
		a.acked(lab.Renew(old, gatewayIP))
	}
	gw.apply(reserved("db", macA, "10.77.0.20"))
	a.lease()
	gw.stop()

	lines := regexp.MustCompile(`(?m)^.*`+macA+`.*$`).FindAllString(gw.agent.output(), -1)
	if len(lines) != 2 {
		t.Fatalf("want two lines about the host, got %q", lines)
	}
	mentions(t, lines[0], "lease granted", "ip=10.77.0.100")
	mentions(t, lines[1], "host moved", "ip=10.77.0.20", "from=10.77.0.100", "reservation=db", "took=")
}
