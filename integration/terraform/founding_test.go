//go:build terraform

package terraform

import (
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// These tests cover what a gateway's provider most easily gets wrong: moves, ordering, endless diffs and repeated creates.

func TestARunningHostMovesAndItsForwardFollows(t *testing.T) {
	t.Parallel()
	for _, attribute := range []string{"ip", "effective_ip"} {
		t.Run(attribute, func(t *testing.T) {
			gw, w := begin(t)
			w.declare(site).applies()
			host := gw.Host(MacA)
			host.Serve("db", TCP, ":22")
			Equal(t, "the pool's first address", host.Boot("dhclient"), "10.77.0.100")

			ssh := entry("forward", "ssh", "public_port = 2023", "private_port = 22", "private_ip = gwagent_reservation.db."+attribute)
			for _, ip := range []string{"10.77.0.20", "10.77.0.21"} {
				Omits(t, w.declare(site, reservation("db", MacA, ip, "wait_for_host = true"), ssh).applies(), "replace", "has not moved")
				Equal(t, "the leases once the apply has ended", gw.Leases(), []string{ip + " " + MacA})
				host.MovesTo(ip)
				leadsTo(gw, 2023, ip)
			}
		})
	}
}

func TestRulesAreCreatedBesideWhatTheyProtect(t *testing.T) {
	gw, w := begin(t)
	// Nothing but the gateway orders these, and each rule comes before what it names.
	blocks := []string{gateway(), network()}
	for i, mac := range []string{MacA, MacB, MacC} {
		name := fmt.Sprint("host", i)
		blocks = append(blocks,
			entry("firewall_rule", "guard"+name, `direction = "ingress"`, `action = "drop"`, `sources = ["203.0.113.1"]`, `destinations = ["reservation:`+name+`"]`),
			entry("forward", name, fmt.Sprint("public_port = ", 2023+i), "private_port = 22", fmt.Sprintf("reservation = %q", name)),
			entry("reservation", name, fmt.Sprintf("mac = %q", mac), fmt.Sprintf(`ip = "10.77.0.%d"`, 20+i)))
	}
	many := block("gwagent_firewall_rule", "many", "count = 40", "gateway = gwagent_gateway.gw.id", `name = "no-${count.index}"`,
		`direction = "egress"`, `action = "drop"`, `protocol = "tcp"`, "ports = [6000 + count.index]", "depends_on = [gwagent_network.app]")
	w.declare(append(blocks, many)...).applies()

	rules := gw.Converges().GetFirewallRules()
	Equal(t, "the rules in force", len(rules), 43)
	host, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	forbidden := x.SendFrom("203.0.113.1", TCP, PublicSSH)
	host.ReceivesOnly(x.SendFrom("198.51.100.7", TCP, PublicSSH), forbidden)
	forbidden = host.Send(TCP, "198.51.100.7:6039")
	x.ReceivesOnly(host.Send(TCP, "198.51.100.7:6040"), forbidden)
}

func TestANATNeverShowsADiff(t *testing.T) {
	gw, w := begin(t)
	host := gw.Host(MacA).At("10.77.0.20")
	gw.Outside.Serve("peer", TCP, ":80")
	for _, nat := range []string{
		"",
		"nat = {}",
		"nat = { addresses = [], draining = [], max_connections_per_host = 0 }",
		`nat = { addresses = [" 203.0.113.10"], sources = ["10.77.0.128/25", "10.77.0.0 - 10.77.0.127"] }`,
	} {
		w.declare(gateway(), network(nat, `domain = ""`)).applies()
		Reads(t, "the host's public address", host.Reaches(TCP, "198.51.100.7:80").From.Addr(), "203.0.113.10")
	}

	respelled := gw.Status().GetNetworks()[0].GetEffective()
	Equal(t, "the sources as the agent spells them", respelled.GetNat().GetSources(), []string{"10.77.0.0/24"})
	gw.Update(&pb.UpdateRequest{Upsert: &pb.Spec{Networks: []*pb.Network{respelled}}})
	w.isSettled()
}

func TestACreateIsRunAgainWithoutAConflict(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	between := newProxy(gw)
	w := newWorkspace(t, gw.Outside, between.endpoint, `owner = "prod"`)
	serveSSH(gw)
	// killedAtUpdate starts an apply whose provider dies once the agent has stored its first update.
	killedAtUpdate := func() {
		stored, killed := make(chan struct{}), make(chan struct{})
		between.afterNextUpdate(func() error {
			close(stored)
			<-killed
			return errors.New("nobody hears this")
		})
		apply := w.start("apply", "-auto-approve")
		select {
		case <-stored:
		case <-Patiently(t).Done():
			t.Fatal("no update came")
		}
		apply.KillChild("terraform-provi")
		close(killed)
		apply.Exits(1)
	}

	w.declare(site)
	killedAtUpdate()
	w.applies()

	between.afterNextUpdate(func() error { return status.Error(codes.Unavailable, "the reply is lost") })
	lost := forward("lost", 2023)
	w.declare(site, lost).applies()

	w.declare(site, lost, forward("killed", 2024))
	killedAtUpdate()
	Equal(t, "the forwards before the second try", forwardsOf(gw), []string{"killed 2024", "lost 2023"})
	Mentions(t, w.applies(), "1 added")
	leadsTo(gw, 2023, "10.77.0.20")
	leadsTo(gw, 2024, "10.77.0.20")

	w.declare(site).applies()
	Equal(t, "the forwards at the end", forwardsOf(gw), nil)
}

func TestAnAutomaticIPv6AddressBecomesADeclaredOneAndBack(t *testing.T) {
	gw := NewGateway(t)
	Check(t, gw.Lab.AddIPv6())
	gw.Start()
	w := workspaceFor(gw, "prod")
	host := gw.Host(MacA)
	host.Serve("db", TCP, ":22")
	with := func(ipv6 string) *workspace {
		return w.declare(gateway(), network(`ipv6 = { prefix = "fd77::/64" }`), reservation("db", MacA, "10.77.0.20", "ipv6 = "+ipv6, "wait_for_host = true"),
			entry("forward", "ssh", `public_ip = "2001:db8::10"`, "public_port = 2023", "private_port = 22", "private_ip = gwagent_reservation.db.effective_ipv6"))
	}
	isAt := func(address string) {
		t.Helper()
		Equal(t, "the address in the state", w.ofDB("effective_ipv6"), address)
		host.MovesTo(address)
		Reads(t, "the target", gw.Outside.Reaches(TCP, "[2001:db8::10]:2023").To.Addr(), address)
	}

	with("null").applies()
	_, automatic := host.BootDualStack("dhclient")
	isAt(automatic)
	for _, ipv6 := range []string{`"FD77:0::20"`, "null"} {
		Mentions(t, with(ipv6).applies(), "Resources: 0 added", "0 destroyed")
		isAt("fd77::20")
	}
}
