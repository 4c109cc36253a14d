//go:build terraform

package terraform

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestTwoForwardsSwapPortsAndTwoReservationsAddresses(t *testing.T) {
	gw, w := begin(t)
	with := func(portA, portB int, ipA, ipB string) *workspace {
		to := func(name string, port int) string {
			return entry("forward", name, fmt.Sprint("public_port = ", port), "private_port = 22", "reservation = gwagent_reservation."+name+".name")
		}
		return w.declare(site, reservation("a", MacA, ipA), reservation("b", MacB, ipB), to("a", portA), to("b", portB))
	}
	with(2023, 2024, "10.77.0.20", "10.77.0.21").applies()
	a, b := gw.Host(MacA), gw.Host(MacB)
	for _, h := range []*Host{a, b} {
		h.Serve("ssh", TCP, ":22")
		h.Boot("dhclient")
	}

	with(2024, 2023, "10.77.0.20", "10.77.0.21").applies()
	leadsTo(gw, 2023, "10.77.0.21")
	with(2024, 2023, "10.77.0.21", "10.77.0.20").applies()
	gw.AllMoveTo(map[*Host]string{a: "10.77.0.21", b: "10.77.0.20"})
	leadsTo(gw, 2023, "10.77.0.20")
}

func TestWhatCannotChangeAtOnceFailsCleanlyAndAConfigDoesIt(t *testing.T) {
	gw, w := begin(t)
	ring := func(turn int) string {
		return block("gwagent_forward", "ring", "count = 3", "gateway = gwagent_network.app.gateway", `name = "f${count.index}"`,
			fmt.Sprintf("public_port = 2000 + (count.index + %d) %% 3", turn), `private_ip = "10.77.0.20"`)
	}
	w.declare(site, ring(0)).applies()
	before := forwardsOf(gw)
	Mentions(t, w.declare(site, ring(1)).failsToApply("-parallelism=2"), "overlaps", "gwagent_config", "public_port =")
	Equal(t, "the forwards", forwardsOf(gw), before)

	config := func(turn int, network string) string {
		return block("gwagent_config", "all", "endpoint = local.endpoint", `uplink = { interface = "wan0" }`,
			fmt.Sprintf(`networks = [{ name = %q, interface = "lan0", subnet = "10.77.0.0/24" }]`, network),
			fmt.Sprintf(`reservations = [{ name = "db", network = %q, mac = %q }]`, network, MacA),
			fmt.Sprintf(`forwards = [for i in [2, 0, 1] : { name = "f${i}", public_port = 2000 + (i + %d) %% 3, reservation = "db" }]`, turn))
	}
	w.declare(config(0, "app")).applies()
	Equal(t, "the forwards under the config", forwardsOf(gw), before)
	generation := gw.Spec().GetGeneration()
	w.declare(config(1, "renamed")).applies()
	Equal(t, "the forwards after the turn", forwardsOf(gw), []string{"f0 2001", "f1 2002", "f2 2000"})
	Equal(t, "the writes that it took", gw.Spec().GetGeneration()-generation, 1)

	gw.Update(Upserting(SSHToA))
	gw.Update(UpsertingAs("another", "1", SSHToB))
	Mentions(t, w.plansChanges(), `"ssh"`)
	w.applies()
	Equal(t, "the forwards after drift", forwardsOf(gw), []string{"f0 2001", "f1 2002", "f2 2000", "ssh-b 2024"})
}

func TestCreateBeforeDestroyKeepsTheSuccessor(t *testing.T) {
	gw, w := begin(t)
	const first = "lifecycle { create_before_destroy = true }"
	w.declare(gateway(first, `firewall = { default_egress = "drop" }`), network(first), reservation("db", MacA, "", first), forward("ssh", 2023, first)).applies()
	serveSSH(gw)
	spec := gw.Spec().GetSpec()
	pin := w.ofDB("effective_ip")

	for _, address := range []string{"gwagent_forward.ssh", "gwagent_reservation.db", "gwagent_network.app", "gwagent_gateway.gw"} {
		Mentions(t, w.applies("-replace="+address), "1 added", "1 destroyed")
		Equal(t, "the spec", gw.Spec().GetSpec(), spec)
	}
	Equal(t, "the pin", w.ofDB("effective_ip"), pin)
	leadsTo(gw, 2023, "10.77.0.20")
}

func TestRelabellingWithoutMovedLosesNothing(t *testing.T) {
	gw, w := begin(t)
	labelled := func(label string) *workspace {
		blocks := strings.ReplaceAll(site, `"gwagent_network" "app"`, `"gwagent_network" "`+label+`"`)
		return w.declare(blocks, block("gwagent_forward", label, "count = 20", "gateway = gwagent_network."+label+".gateway",
			`name = "f${count.index}"`, "public_port = 2000 + count.index", `private_ip = "10.77.0.20"`, "private_port = 22"))
	}
	labelled("old").applies()
	serveSSH(gw)
	before := forwardsOf(gw)
	Mentions(t, labelled("new").applies(), "21 added", "21 destroyed")
	Equal(t, "the forwards", forwardsOf(gw), before)
	leadsTo(gw, 2019, "10.77.0.20")
}

func TestANameChangesInPlaceUnlessItIsInUse(t *testing.T) {
	gw, w := begin(t)
	named := func(db, ssh string) *workspace {
		return w.declare(site,
			block("gwagent_reservation", "db", "gateway = gwagent_network.app.gateway", `name = "`+db+`"`, `mac = "`+MacA+`"`, `ip = "10.77.0.20"`),
			block("gwagent_forward", "ssh", "gateway = gwagent_gateway.gw.id", `name = "`+ssh+`"`, "public_port = 2023", "reservation = gwagent_reservation.db.name"))
	}
	named("db", "ssh").applies()
	Mentions(t, named("DB", "shell").applies(), "0 added, 2 changed, 0 destroyed")
	Equal(t, "the forwards", forwardsOf(gw), []string{"shell 2023"})

	before := gw.Spec()
	Mentions(t, named("sql", "shell").failsToApply(), "is used by forwards[shell]", "gwagent_config")
	Equal(t, "the spec", gw.Spec(), before)
	named("DB", "shell").isSettled()
}

func TestTwoOwnersShareAGatewayButNoName(t *testing.T) {
	gw, prod := begin(t)
	test := workspaceFor(gw, "test")
	theirs := func(name string, attributes ...string) string {
		return entry("forward", name, append(attributes, "public_port = 2024", `private_ip = "10.77.0.21"`)...)
	}
	prod.declare(site, forward("ssh", 2023)).applies()

	Mentions(t, test.declare(gateway(), theirs("SSH")).failsToApply(), `belongs to the owner "prod"`, "adopt")
	other := strings.Replace(gateway(), `"wan0"`, `"wan1"`, 1)
	Mentions(t, test.declare(other).failsToApply(), "uplink", `belongs to the owner "prod"`)
	test.declare(gateway(), theirs("web")).applies()
	prod.isSettled()
	test.run(0, "destroy", "-auto-approve")
	prod.isSettled()

	test.declare(gateway(), theirs("ssh", "adopt = true")).applies()
	Mentions(t, prod.failsToApply(), "Taken over", `belongs to the owner "test"`)
	prod.declare(site).applies()
	Equal(t, "the forwards", forwardsOf(gw), []string{"ssh 2024"})
}

func TestOneOwnerCannotDeclareANameTwice(t *testing.T) {
	gw, w := begin(t)
	ssh := forward("ssh", 2023)
	twin := strings.Replace(forward("SSH", 2024), `"gwagent_forward" "SSH"`, `"gwagent_forward" "twin"`, 1)
	Mentions(t, w.declare(site, ssh, twin).failsToApply(), "Declared twice")
	w.declare(site, ssh).applies()
	Mentions(t, w.declare(site, ssh, twin).failsToApply(), "Declared twice")
	Equal(t, "the forwards", forwardsOf(gw), []string{"ssh 2023"})
	w.declare(site, ssh).applies("-replace=gwagent_forward.ssh")

	// No plan can tell this twin from a new label.
	late := block("terraform_data", "vm", "input = local.endpoint") + strings.Replace(twin, "gwagent_gateway.gw.id", "terraform_data.vm.output", 1)
	Mentions(t, w.declare(site, ssh, late).run(0, "apply", "-auto-approve"), "Warning: Replaced a resource of the same owner")
	Mentions(t, w.run(1, "plan"), "Declared twice")
}

func TestDriftShowsAndIsUndone(t *testing.T) {
	gw, w := begin(t)
	w.declare(gateway(`firewall = { default_egress = "drop" }`), network(), forward("a", 2023, `sources = ["198.51.100.7"]`), forward("b", 2024)).applies()
	gw.Update(&pb.UpdateRequest{
		Upsert: FromYAML("{firewall: {}, dns: {cache_size: 5}, forwards: [{name: a, public_port: 2023, private_ip: 10.77.0.20, private_port: 22}]}"),
		Delete: &pb.ResourceNames{Forwards: []string{"b"}},
	})
	Mentions(t, w.plansChanges(), "1 to add, 2 to change, 0 to destroy", "+ sources", "default_egress")
	w.applies()

	host, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	forbidden := x.SendFrom("203.0.113.1", TCP, PublicSSH)
	host.ReceivesOnly(x.SendFrom("203.0.113.1", TCP, "203.0.113.10:2024"), forbidden)
	Equal(t, "the section that Terraform was not given", gw.Spec().GetSpec().GetDns().GetCacheSize(), 5)

	w.declare(site).applies()
	Equal(t, "the default once its section has gone", gw.Status().GetFirewall().GetDefaultEgress(), "allow")
}

func TestDestroyWorksInAnyOrder(t *testing.T) {
	gw, w := begin(t)
	// With literal names and endpoints, OpenTofu knows of no order.
	w.declare(strings.ReplaceAll(everyKind, "gwagent_gateway.gw.id", "local.endpoint")).applies()
	before := gw.Spec()
	Mentions(t, w.run(1, "destroy", "-auto-approve", "-target=gwagent_reservation.db"), "cannot be deleted: it is used by")
	Equal(t, "the spec", gw.Spec(), before)

	w.run(0, "destroy", "-auto-approve", "-target=gwagent_gateway.gw")
	w.run(0, "destroy", "-auto-approve")
	Equal(t, "what is left", gw.Spec().GetSpec(), &pb.Spec{Uplink: before.GetSpec().GetUplink(), Dns: &pb.Dns{}})
	w.declare().isSettled()
}

var everyKind = strings.Join([]string{
	block("gwagent_gateway", "gw", "endpoint = local.endpoint", `uplink = { interface = "wan0", addresses = ["203.0.113.11"] }`, "dns = { cache_size = 0 }"),
	network(),
	entry("reservation", "db", `network = "app"`, `mac = "`+MacA+`"`),
	entry("forward", "ssh", "public_port = 2023", `reservation = "db"`),
	entry("static_nat", "db", `public_ip = "203.0.113.11"`, `reservation = "db"`),
	entry("firewall_rule", "ping", `direction = "ingress"`, `protocol = "icmp"`, "icmp_type = 0", `destinations = ["reservation:db"]`),
	entry("dns_record", "sql", `host = "sql.priv"`, `reservation = "db"`),
}, "")

func TestEveryResourceIsImported(t *testing.T) {
	gw, first := begin(t)
	first.declare(everyKind).applies()
	endpoint := "unix://" + gw.Socket
	imports := []string{fmt.Sprintf("import {\n to = gwagent_gateway.gw\n id = %q\n}", endpoint)}
	for _, address := range []string{"network.app", "reservation.db", "forward.ssh", "static_nat.db", "firewall_rule.ping", "dns_record.sql"} {
		_, name, _ := strings.Cut(address, ".")
		imports = append(imports, fmt.Sprintf("import {\n to = gwagent_%s\n id = %q\n}", address, endpoint+"/"+name))
	}

	w := workspaceFor(gw, "heir")
	before := gw.Spec()
	Mentions(t, w.declare(append(imports, everyKind)...).applies(), "7 imported, 0 added, 0 changed")
	Equal(t, "the spec and its claims", gw.Spec(), before)
	Equal(t, "the pin", w.ofDB("effective_ip"), first.ofDB("effective_ip"))

	w.declare(strings.NewReplacer("2023", "2024", "cache_size = 0", "cache_size = 9").Replace(everyKind)).applies()
	Equal(t, "the forwards", forwardsOf(gw), []string{"ssh 2024"})
	Mentions(t, w.declare(everyKind, forward("absent", 1)).run(1, "import", "gwagent_forward.absent", endpoint+"/absent"), "non-existent")
	Mentions(t, w.run(1, "import", "gwagent_forward.absent", "absent"), "203.0.113.10:7443/ssh")
	w.declare(gateway()).applies()
	Equal(t, "the networks that are left", len(gw.Spec().GetSpec().GetNetworks()), 0)
}

var bareConfig = block("gwagent_config", "all", "endpoint = local.endpoint", `uplink = { interface = "wan0" }`)

func TestAConfigRemovesStraysOnlyIfItMayAndNeverOneThatIsImported(t *testing.T) {
	gw := Start(t, SSHToA)
	w := workspaceFor(gw, "prod")
	w.declare(strings.Replace(bareConfig, "uplink", "adopt = true\nuplink", 1)).applies()
	Equal(t, "the spec", gw.Spec().GetSpec(), &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}})

	gw.Update(&pb.UpdateRequest{Upsert: FirewallRules("name: out, direction: egress")})
	imported := fmt.Sprintf("import {\n to = gwagent_firewall_rule.out\n id = %q\n}\n", "unix://"+gw.Socket+"/out") +
		block("gwagent_firewall_rule", "out", "gateway = local.endpoint", `name = "out"`, `direction = "egress"`)
	Mentions(t, w.declare(bareConfig, imported).failsToApply(), "Declared twice")
	Equal(t, "the rules", len(gw.Spec().GetSpec().GetFirewallRules()), 1)
}

func TestASectionStaysItsOwnersUntilThatOneClearsIt(t *testing.T) {
	gw, w := begin(t)
	const closed = `firewall = { default_egress = "drop" }`
	w.declare(gateway(closed, "dns = {}", "lifecycle { create_before_destroy = true }")).applies()
	other := workspaceFor(gw, "test").declare(gateway("dns = { cache_size = 5 }"))
	Mentions(t, other.failsToApply(), `belongs to the owner "prod"`)
	w.declare(gateway(closed, "lifecycle { create_before_destroy = true }")).applies()
	other.applies()

	w.configure(`owner = "renamed"`)
	w.applies("-replace=gwagent_gateway.gw")
	Equal(t, "the default", gw.Status().GetFirewall().GetDefaultEgress(), "drop")
}

func TestWhatWasMadeByHandIsImportedAndNeverOverwritten(t *testing.T) {
	gw := Start(t, SSHToA, FromYAML("firewall: {default_egress: drop}"))
	w := workspaceFor(gw, "prod")
	before := gw.Spec().GetSpec()
	Mentions(t, w.declare(site).failsToApply(), "networks[app]: already exists, and no owner has claimed it")
	Mentions(t, w.declare(gateway(`firewall = { default_ingress = "drop" }`)).failsToApply(), "firewall: already exists")
	Mentions(t, w.declare(bareConfig).failsToApply(), "3 resources that this spec lacks", "networks[app]")
	Equal(t, "the spec", gw.Spec().GetSpec(), before)
	w.declare().applies()

	w.declare(fmt.Sprintf("import {\n to = gwagent_config.all\n id = %q\n}", "unix://"+gw.Socket))
	w.run(0, "plan", "-generate-config-out=generated.tf")
	Mentions(t, w.applies(), "1 imported, 0 added, 0 changed")
	w.declare().run(0, "destroy", "-auto-approve")
	Equal(t, "what is left", gw.Spec().GetSpec(), &pb.Spec{Uplink: before.GetUplink(), Firewall: &pb.Firewall{}})
}

func TestABadValueIsFoundAtPlanTimeAndAtItsAttribute(t *testing.T) {
	gw := NewGateway(t) // whose agent never starts
	w := workspaceFor(gw, "prod")
	unknown := block("terraform_data", "vm", `input = "10.77.0.20"`)
	for line, want := range map[string]string{
		`sources = ["198.51.100.7", "198.51.100.1/24"]`: "forwards[ssh].sources[1]",
		"sources = []":      "would match anything",
		`protocol = "sctp"`: "forwards[ssh].protocol",
	} {
		output := w.declare(site, unknown, entry("forward", "ssh", line, "public_port = 22", "private_ip = terraform_data.vm.output")).run(1, "plan")
		Mentions(t, output, want, ": "+line)
	}
}

func TestTheDataSourcesReportTheGateway(t *testing.T) {
	gw, w := begin(t)
	w.declare(site).applies()
	gw.Host(MacA).Script().Take(IP("10.77.0.120"))
	gw.Host(MacB).Script().Take(IP("10.77.0.121"))
	w.declare(site, `
		data "gwagent_status" "gw" { gateway = gwagent_gateway.gw.id }
		data "gwagent_leases" "b" {
			gateway = gwagent_gateway.gw.id
			mac     = "`+MacB+`"
		}
		output "seen" {
			value = join(" ", [data.gwagent_status.gw.converged, data.gwagent_status.gw.networks[0].state, length(data.gwagent_status.gw.forwards)], data.gwagent_leases.b.leases[*].ip)
		}`).applies()
	Equal(t, "the output", w.run(0, "output", "-raw", "seen"), "true STATE_APPLIED 0 10.77.0.121")
}

func TestAHostThatDoesNotMoveInTimeIsAWarning(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	w := workspaceFor(gw, "prod", `timeout = "3s"`)
	w.declare(site).applies()
	gw.Host(MacA).Script().Take(IP("10.77.0.120"))
	Mentions(t, w.declare(site, reservation("db", MacA, "10.77.0.20", "wait_for_host = true")).applies(), "Warning: The host has not moved", "holds 10.77.0.120")
}
