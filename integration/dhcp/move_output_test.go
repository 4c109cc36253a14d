package dhcp

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestAMoveShowsAsPlainLinesInAPipe(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).Script()
	old := a.Lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu"))).Address()

	apply := gw.CLI("apply", "-f", Samples+"valid/pat.yaml", "--wait")
	apply.Prints("reservations[db] pending: holds 10.77.0.100; moves at its next renewal (AWAITING_RENEWAL), due in ")
	wait := gw.CLI("wait")
	wait.Prints("reservations[db] pending")
	row := regexp.MustCompile(`(?m)^10.77.0.100 +` + MacA + ` +app +ubuntu +db +\S+ ago +\S+ ago +in \S+ +to 10.77.0.20: `)
	if leases := gw.CLI("leases").Exits(0); !row.MatchString(leases) {
		t.Errorf("no row like %s in:\n%s", row, leases)
	}
	Mentions(t, gw.CLI("wait", "--timeout", "1s").Exits(1), "timed out")

	a.Nakked(lab.Renew(old, GatewayIP))
	apply.Prints("AWAITING_REQUEST")
	a.Lease()
	for _, output := range []string{apply.Exits(0), wait.Exits(0)} {
		Mentions(t, output, "reservations[db] applied: holds 10.77.0.20\n", "converged, generation 2\n")
		Omits(t, output, "\x1b", "\r")
	}
	Equal(t, "the moving leases", gw.CLI("leases", "--moving").Exits(0), "no leases\n")
}

func TestAMoveIsRedrawnOnATerminal(t *testing.T) {
	const erase = "\x1b[J"
	gw := Start(t)
	a := gw.Host(MacA).Script()
	a.Lease()

	command := "gwagent apply --wait -f " + Samples + "valid/pat.yaml --socket " + gw.Socket
	terminal := Spawn(t, gw.Lab.Gateway, exec.Command("script", "--quiet", "--return", "--command", command, "/dev/null"))
	terminal.Prints("holds 10.77.0.100")
	terminal.Prints(erase)
	a.Lease()

	output := terminal.Exits(0)
	left := output[strings.LastIndex(output, erase):]
	Mentions(t, left, "converged")
	Omits(t, left, "pending")
}

func TestMovesAreLoggedAndRenewalsAreNot(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).Script()
	old := a.Lease().Address()
	for range 5 {
		a.Acked(lab.Renew(old, GatewayIP))
	}
	gw.Apply(Reserved("db", MacA, "10.77.0.20"))
	a.Lease()
	gw.Stop()

	lines := regexp.MustCompile(`(?m)^.*msg=".*`+MacA+`.*$`).FindAllString(gw.Agent.Output(), -1)
	if len(lines) != 2 {
		t.Fatalf("want two lines about the host, got %q", lines)
	}
	Mentions(t, lines[0], "lease granted", "ip=10.77.0.100")
	Mentions(t, lines[1], "host moved", "ip=10.77.0.20", "from=10.77.0.100", "reservation=db", "took=")
}
