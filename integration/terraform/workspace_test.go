//go:build terraform

// Package terraform drives real agents with real OpenTofu, which installs the provider from a mirror.
package terraform

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

var (
	tofu   = flag.String("tofu", "", "the path of OpenTofu")
	mirror = flag.String("mirror", "", "the mirror into which `make test-terraform` has built the provider")
)

func TestMain(m *testing.M) { Main(m, PairPrograms) }

// workspace is a directory with a configuration and its state.
type workspace struct {
	t   testing.TB
	on  *Host // the machine that runs OpenTofu
	dir string
}

// blankWorkspace has no configuration yet.
func blankWorkspace(t testing.TB, on *Host) *workspace {
	t.Helper()
	w := &workspace{t: t, on: on, dir: t.TempDir()}
	w.write("cli.tfrc", fmt.Sprintf("provider_installation {\n filesystem_mirror { path = %q }\n}\n", *mirror))
	return w
}

// newWorkspace has a provider with these settings, and a local "endpoint".
func newWorkspace(t testing.TB, on *Host, endpoint string, settings ...string) *workspace {
	t.Helper()
	w := blankWorkspace(t, on)
	w.write("versions.tf", "terraform {\n required_providers {\n gwagent = { source = \"gwagent/gwagent\" }\n }\n}\n")
	w.configure(settings...)
	w.pointAt(endpoint)
	w.run(0, "init")
	return w
}

// workspaceFor reaches an agent by its socket.
func workspaceFor(gw *Gateway, owner string, settings ...string) *workspace {
	gw.T.Helper()
	return newWorkspace(gw.T, gw.Outside, "unix://"+gw.Socket, append(settings, fmt.Sprintf("owner = %q", owner))...)
}

// begin starts an agent that has no spec, and a workspace for it.
func begin(t *testing.T) (*Gateway, *workspace) {
	t.Helper()
	gw := NewGateway(t)
	gw.Start()
	return gw, workspaceFor(gw, "prod")
}

func (w *workspace) write(name, content string) {
	w.t.Helper()
	Check(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600))
}

func (w *workspace) configure(settings ...string) {
	w.write("provider.tf", "provider \"gwagent\" {\n"+strings.Join(settings, "\n")+"\n}\n")
}

func (w *workspace) pointAt(endpoint string) {
	w.write("endpoint.tf", fmt.Sprintf("locals { endpoint = %q }\n", endpoint))
}

// declare replaces the resources.
func (w *workspace) declare(blocks ...string) *workspace {
	w.write("main.tf", strings.Join(blocks, "\n"))
	return w
}

func (w *workspace) start(command string, args ...string) *Process {
	w.t.Helper()
	cmd := exec.Command(*tofu, slices.Concat([]string{command, "-no-color"}, args)...)
	cmd.Dir = w.dir
	cmd.Env = append(cmd.Environ(), "HOME="+w.dir, "TF_CLI_CONFIG_FILE="+filepath.Join(w.dir, "cli.tfrc"), "TF_INPUT=0")
	return Spawn(w.t, w.on.Namespace, cmd)
}

// run returns the output with single spaces, since OpenTofu wraps its lines.
func (w *workspace) run(exitCode int, command string, args ...string) string {
	w.t.Helper()
	p := w.start(command, args...)
	output := p.Exits(exitCode)
	p.HideOutput()
	return strings.Join(strings.Fields(output), " ")
}

// applies succeeds, and leaves an empty plan.
func (w *workspace) applies(args ...string) string {
	w.t.Helper()
	output := w.run(0, "apply", append(args, "-auto-approve")...)
	w.isSettled()
	return output
}

func (w *workspace) failsToApply(args ...string) string {
	w.t.Helper()
	output := w.run(1, "apply", append(args, "-auto-approve")...)
	Omits(w.t, output, "bug in the provider", "inconsistent")
	return output
}

func (w *workspace) isSettled() {
	w.t.Helper()
	Omits(w.t, w.run(0, "plan", "-detailed-exitcode"), "Warning:")
}

func (w *workspace) plansChanges() string {
	w.t.Helper()
	return w.run(2, "plan", "-detailed-exitcode")
}

// ofDB returns an attribute of the reservation "db" from the state.
func (w *workspace) ofDB(attribute string) string {
	const address = "gwagent_reservation.db"
	w.t.Helper()
	var shown struct {
		Values struct {
			Root struct {
				Resources []struct {
					Address string
					Values  map[string]any
				}
			} `json:"root_module"`
		}
	}
	Check(w.t, json.Unmarshal([]byte(w.run(0, "show", "-json")), &shown))
	for _, r := range shown.Values.Root.Resources {
		if r.Address == address {
			return fmt.Sprint(r.Values[attribute])
		}
	}
	w.t.Fatalf("the state lacks %s", address)
	return ""
}

// block writes a resource, each of whose attributes is a line.
func block(kind, label string, attributes ...string) string {
	return fmt.Sprintf("resource %q %q {\n%s\n}\n", kind, label, strings.Join(attributes, "\n"))
}

// entry writes a resource of the gateway "gw", whose name is its label.
func entry(kind, name string, attributes ...string) string {
	return block("gwagent_"+kind, name, append(attributes, "gateway = gwagent_gateway.gw.id", fmt.Sprintf("name = %q", name))...)
}

func gateway(attributes ...string) string {
	return block("gwagent_gateway", "gw", append(attributes, "endpoint = local.endpoint", `uplink = { interface = "wan0" }`)...)
}

func network(attributes ...string) string {
	return entry("network", "app", append(attributes, `interface = "lan0"`, `subnet = "10.77.0.0/24"`, `dhcp = { pool = "10.77.0.100-10.77.0.199" }`)...)
}

// site is the lab's plain spec.
var site = gateway() + network()

// reservation takes no address for a pin.
func reservation(name, mac, ip string, attributes ...string) string {
	attributes = append(attributes, "network = gwagent_network.app.name", fmt.Sprintf("mac = %q", mac))
	if ip != "" {
		attributes = append(attributes, fmt.Sprintf("ip = %q", ip))
	}
	return entry("reservation", name, attributes...)
}

// forward leads to port 22 of 10.77.0.20.
func forward(name string, port int, attributes ...string) string {
	return entry("forward", name, append(attributes,
		fmt.Sprint("public_port = ", port), `private_ip = "10.77.0.20"`, "private_port = 22", "depends_on = [gwagent_network.app]")...)
}

// forwardsOf returns those that the agent has, as "name port", sorted.
func forwardsOf(gw *Gateway) (all []string) {
	for _, f := range gw.Spec().GetSpec().GetForwards() {
		all = append(all, f.GetName()+" "+f.GetPublicPort())
	}
	slices.Sort(all)
	return all
}

// serveSSH adds a host that answers where forward leads.
func serveSSH(gw *Gateway) { gw.Host(MacA).At("10.77.0.20").Serve("a", TCP, ":22") }

// leadsTo asserts which host answers on a public port.
func leadsTo(gw *Gateway, port int, address string) {
	gw.T.Helper()
	Reads(gw.T, fmt.Sprint("the target of port ", port), gw.Outside.Reaches(TCP, fmt.Sprint("203.0.113.10:", port)).To, address+":22")
}
