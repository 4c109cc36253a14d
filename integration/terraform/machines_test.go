//go:build terraform

package terraform

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func trusting(ca *testca.CA, client testca.Pair) []string {
	return []string{`owner = "prod"`, fmt.Sprintf("tls_cert = %q\ntls_key = %q\ntls_ca = %q", client.Cert, client.Key, ca.File)}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Check(t, err)
	return string(content)
}

func TestTheExampleAndTheReadmeRunAsWrittenOnAGatewayThatIsStillBooting(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"example": read(t, InRepository("terraform-provider-gwagent/examples/provider/provider.tf")),
		"readme":  InManual(t, "terraform.md", "## Set up", "hcl") + InManual(t, "../README.md", "## With Terraform", "hcl"),
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			ca := testca.New(t)
			w := blankWorkspace(t, gw.Outside)
			client := ca.Issue("control-plane")
			w.write("control-plane.pem", read(t, client.Cert))
			w.write("control-plane.key", read(t, client.Key))
			w.write("ca.pem", read(t, ca.File))
			w.declare(text).run(0, "init")

			apply := w.start("apply", "-auto-approve")
			apply.Prints("gwagent_gateway.gw: Creating")
			gw.Start(gw.ListenFlags(ca)...)
			apply.Exits(0)
			w.isSettled()
			host := gw.Host(MacA)
			host.Serve("db", TCP, ":22")
			host.Boot("dhclient")
			leadsTo(gw, 2023, "10.77.0.20")
		})
	}
}

func TestACertificateThatIsRefusedFailsAtOnce(t *testing.T) {
	gw := NewGateway(t)
	ca := testca.New(t)
	stranger := testca.New(t)
	gw.Start(gw.ListenFlags(ca)...)
	w := newWorkspace(t, gw.Outside, "203.0.113.10:7443", `owner = "prod"`).declare(site)
	Mentions(t, w.failsToApply(), "needs tls_cert, tls_key and tls_ca")
	w.configure(trusting(stranger, ca.Issue("client"))...)
	Mentions(t, w.failsToApply(), "Check the provider's tls_ca")
	w.configure(trusting(ca, stranger.Issue("client"))...)
	Mentions(t, w.failsToApply(), "Check the provider's tls_cert")
}

// pinsOf returns each reservation's addresses.
func pinsOf(gw *Gateway) map[string]string {
	pins := map[string]string{}
	for _, r := range gw.Status().GetReservations() {
		pins[r.GetName()] = r.GetEffectiveIp() + " " + r.GetEffectiveIpv6()
	}
	return pins
}

func TestAReplacedVMKeepsItsPins(t *testing.T) {
	t.Parallel()
	const host = `{ name = "h${i}", network = "app", mac = "02:00:00:00:00:0${i}" }`
	for name, resources := range map[string]string{
		"resources": gateway() + network(`ipv6 = { prefix = "fd77::/64" }`) + block("gwagent_reservation", "h", "count = 10",
			"gateway = gwagent_gateway.gw.id", "network = gwagent_network.app.name", `name = "h${count.index}"`, `mac = "02:00:00:00:00:0${count.index}"`),
		"config": block("gwagent_config", "all", "endpoint = local.endpoint", `uplink = { interface = "wan0" }`,
			`networks = [{ name = "app", interface = "lan0", subnet = "10.77.0.0/24" }]`, "reservations = [for i in range(10) : "+host+"]"),
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			gw.Start()
			w := workspaceFor(gw, "prod")
			// Its address depends on the VM, as a cloud's would.
			onVM := func(image int) *workspace {
				vm := block("terraform_data", "vm", "input = local.endpoint", fmt.Sprint("triggers_replace = ", image))
				return w.declare(vm, strings.ReplaceAll(resources, "local.endpoint", "terraform_data.vm.output"))
			}
			onVM(1).applies()
			// These pins are ones that no agent would choose again.
			gw.Update(&pb.UpdateRequest{Upsert: FromYAML("reservations: [{name: h3, network: app, mac: '02:00:00:00:00:03', ip: 10.77.0.33}]")})
			w.applies()
			pins := pinsOf(gw)
			Mentions(t, pins["h3"], "10.77.0.33")

			// It has been replaced behind OpenTofu's back.
			gw.ReplaceMachine()
			gw.Start()
			Mentions(t, w.applies(), "0 added")
			Equal(t, "the pins on the second VM", pinsOf(gw), pins)

			// It is replaced by the apply, and keeps its address.
			onVM(2).run(0, "plan", "-out=plan")
			gw.ReplaceMachine()
			gw.Start()
			w.run(0, "apply", "plan")
			w.isSettled()
			Equal(t, "the pins on the third", pinsOf(gw), pins)

			// It is dead at the plan, and its successor has another address.
			next := NewLab(t)
			next.Start()
			gw.Agent.Kill()
			w.configure(`owner = "prod"`, `timeout = "3s"`)
			w.pointAt("unix://" + next.Socket)
			Mentions(t, onVM(3).applies(), "Warning: Cannot refresh")
			Equal(t, "the pins on the fourth", pinsOf(next), pins)
		})
	}
}

func TestAGatewayThatIsDownNeverEndsGreen(t *testing.T) {
	gw, w := begin(t)
	w.declare(site).applies()
	gw.Stop()
	w.configure(`owner = "prod"`, `timeout = "1s"`)
	Mentions(t, w.plansChanges(), "cannot reach the gateway")
	Mentions(t, w.failsToApply(), "cannot reach the gateway")
	Mentions(t, w.run(1, "destroy", "-auto-approve"), "state rm")
	gw.Start()
	w.configure(`owner = "prod"`)
	w.isSettled()
}

func TestThreeGatewaysWhoseEndpointsAreUnknownAtPlanTime(t *testing.T) {
	t.Parallel()
	var fleet []*Gateway
	var endpoints []string
	for i := range 3 {
		gw := NewLab(t)
		gw.Start()
		serveSSH(gw)
		fleet = append(fleet, gw)
		endpoints = append(endpoints, fmt.Sprintf(`gw%d = "unix://%s"`, i, gw.Socket))
	}
	w := workspaceFor(fleet[0], "prod")
	with := func(roamerOn string) *workspace {
		return w.declare(
			block("terraform_data", "vm", "for_each = {"+strings.Join(endpoints, ",")+"}", "input = each.value"),
			block("gwagent_gateway", "gw", "for_each = terraform_data.vm", "endpoint = each.value.output", `uplink = { interface = "wan0" }`),
			block("gwagent_network", "app", "for_each = gwagent_gateway.gw", "gateway = each.value.id", `name = "app"`, `interface = "lan0"`, `subnet = "10.77.0.0/24"`),
			block("gwagent_forward", "ssh", "for_each = gwagent_network.app", "gateway = each.value.gateway", `name = "ssh"`,
				`public_port = "202${substr(each.key, 2, 1)}"`, `private_ip = "10.77.0.20"`, "private_port = 22"),
			block("gwagent_forward", "roamer", `gateway = gwagent_network.app["`+roamerOn+`"].gateway`, `name = "roamer"`, "public_port = 80", `private_ip = "10.77.0.20"`))
	}
	with("gw0").applies()
	for i, gw := range fleet {
		leadsTo(gw, 2020+i, "10.77.0.20")
	}

	Mentions(t, with("gw1").applies(), "0 added, 1 changed")
	Equal(t, "the forwards of the gateway that one has left", forwardsOf(fleet[0]), []string{"ssh 2020"})
	Equal(t, "those of the one that it has come to", forwardsOf(fleet[1]), []string{"roamer 80", "ssh 2021"})
}

func TestAnApplyFollowsAPairThroughAFailover(t *testing.T) {
	t.Parallel()
	for name, endpoint := range map[string]string{"floating": "203.0.113.10:7443", "own": "203.0.113.11:7443, 203.0.113.12:7443"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := NewPair(t)
			active, standby := p.Start()
			w := newWorkspace(t, p.Outside, endpoint, trusting(p.CA, p.CA.Issue("terraform"))...)
			w.declare(
				block("gwagent_gateway", "gw", "endpoint = local.endpoint", "adopt = true", `uplink = { interface = "wan0", primary = "203.0.113.10", addresses = ["203.0.113.10/24"] }`),
				block("gwagent_forward", "many", "count = 100", "gateway = gwagent_gateway.gw.id", `name = "f${count.index}"`,
					"public_port = 2000 + count.index", `private_ip = "10.77.0.20"`, "private_port = 22"))

			apply := w.start("apply", "-auto-approve", "-parallelism=4")
			Eventually(t, "some forwards are there", func() bool { return len(forwardsOf(active.Gateway)) > 0 })
			active.Die()
			Mentions(t, apply.Exits(0), "NOT_REPLICATED")
			Equal(t, "the forwards", len(forwardsOf(standby.Gateway)), 100)
			w.isSettled()
			serveSSH(standby.Gateway)
			leadsTo(standby.Gateway, 2099, "10.77.0.20")
		})
	}
}
