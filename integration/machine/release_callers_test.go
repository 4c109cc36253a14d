//go:build releases

package machine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// facts are what a program can rely on: exit codes, and values by their paths in JSON.
// A later version may add to them, but not change or drop one.
type facts map[string]string

// unreliable matches the paths of what is meant for people, or differs from run to run.
var unreliable = regexp.MustCompile(`\.(message|store_id|agent_version|activity|conntrack|drops|warnings|\w+_time|\w*deadline)(\.|$)`)

// addedSince matches what a release leaves empty because it came later.
var addedSince = regexp.MustCompile(`(status\.(dns|firewall)|\.effective\.dns|response\.effects|\.changes\.\d+\.fields)$`)

func (f facts) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			f.add(path+"."+key, inner)
		}
	case []any:
		if len(value) > 0 || !addedSince.MatchString(path) {
			f.add(path+".length", len(value))
		}
		for i, inner := range value {
			f.add(fmt.Sprint(path, ".", i), inner)
		}
	case nil:
		if !addedSince.MatchString(path) {
			f[path] = "absent"
		}
	default:
		if !unreliable.MatchString(path) || strings.Contains(path, ".dhcp.") {
			f[path] = fmt.Sprint(value)
		}
	}
}

func (f facts) addJSON(t *testing.T, path string, text []byte) {
	t.Helper()
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%s: %v in:\n%s", path, err, text)
	}
	f.add(path, value)
}

func (f facts) addMessage(t *testing.T, path string, m proto.Message) {
	t.Helper()
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
	Check(t, err)
	f.addJSON(t, path, text)
}

// keep asserts that all of a release's facts are still there.
func (f facts) keep(t *testing.T, release facts) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(release)) {
		if got, found := f[path]; !found || got != release[path] {
			t.Errorf("%s is %q, and was %q", path, got, release[path])
		}
	}
}

// A script may have the release's command, or the new one. Either must see what it saw before.
func TestTheCommandsAndSpecFilesOfEachReleaseStillWork(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		t.Parallel()
		var files []string
		for _, pattern := range []string{"examples/*.yaml", "internal/specfile/testdata/*/*.yaml", "internal/cli/specfile/testdata/*/*.yaml"} {
			found, err := filepath.Glob(filepath.Join(*builtReleases, release, pattern))
			Check(t, err)
			files = append(files, found...)
		}
		if len(files) < 10 {
			t.Fatalf("the release's spec files are only %q", files)
		}

		old := NewLab(t)
		old.Program = installRelease(old, release)
		want := runScript(t, old, old.Program, files)
		runScript(t, NewLab(t), old.Program, files).keep(t, want)
		runScript(t, NewLab(t), "gwagent", files).keep(t, want)
	})
}

var metricLine = regexp.MustCompile(`(?m)^(# TYPE gwagent_.*|gwagent_\S+)`)

// runScript takes a gateway through each spec file with one version of the command.
func runScript(t *testing.T, gw *Gateway, program string, files []string) facts {
	gw.AddLink("lan1", "02:77:00:00:01:01")
	gw.Start("--metrics-listen", MetricsAddress)
	seen := facts{}
	step := "at first"
	command := func(args ...string) string {
		p := Spawn(t, gw.Lab.Gateway, exec.Command(program, append(args, "--socket", gw.Socket)...))
		Eventually(t, "the command ends", p.Exited)
		path := fmt.Sprintf("%s, %s: ", step, args[:min(2, len(args))])
		seen.add(path+"the exit code", p.Cmd.ProcessState.ExitCode())
		if slices.Contains(args, "--json") && p.Cmd.ProcessState.Success() {
			seen.addJSON(t, path, []byte(p.Output()))
		}
		return p.Output()
	}

	command("get")
	command("status", "--json")
	for _, file := range files {
		step = "with " + filepath.Base(file)
		command("check", "-f", file)
		command("diff", "--exit-code", "-f", file)
		command("apply", "--wait", "-f", file)
		command("get", "--json")
		command("status", "--json")
	}

	step = "with a host"
	command("apply", "-f", files[0])
	gw.Host(MacA).At("10.77.0.20").Script().Lease()
	command("wait")
	command("status")
	command("status", "--json")
	command("leases")
	command("leases", "--json", "--network", "app", "--mac", MacA, "--ip", "10.77.0.0/24")
	command("explain", "--json", "--protocol", "tcp", "--from", "198.51.100.7", "--to", "203.0.113.10:2023")
	command("apply", "--expected-generation", "1", "-f", gw.File("other.yaml", "uplink: {interface: wan0}"))
	command("diff", "--exit-code", "-f", gw.File("got.yaml", command("get")))
	current := fmt.Sprintf("generation %d\n", gw.Spec().GetGeneration())
	Eventually(t, "the metrics have caught up", func() bool { return strings.Contains(gw.Scrape(), current) })
	for _, series := range metricLine.FindAllString(gw.Scrape(), -1) {
		if !strings.Contains(series, "version=") {
			seen["the metric "+series] = "there"
		}
	}
	Equal(t, "the exit code of a good apply", seen["with a host, [apply -f]: the exit code"], "0")
	Equal(t, "the host's lease", seen["with a host, [leases --json]: .leases.0.ip"], "10.77.0.20")
	return seen
}

// clearNewerFields takes out of a random spec what a release would refuse as unknown.
func clearNewerFields(spec *pb.Spec) {
	if uplink := spec.GetUplink(); uplink != nil {
		uplink.Primary = ""
	}
	if firewall := spec.GetFirewall(); firewall != nil {
		firewall.DefaultLocal = ""
	}
	if dns := spec.GetDns(); dns != nil {
		spec.Dns = &pb.Dns{Upstreams: dns.GetUpstreams()}
	}
	spec.DnsRecords = nil
	spec.FlowLog = nil
	spec.Forwards = slices.DeleteFunc(spec.GetForwards(), func(f *pb.Forward) bool { return strings.HasPrefix(f.GetName(), "routed") })
	for _, n := range spec.GetNetworks() {
		n.RoutedSubnets = nil
		n.Dns = nil
		n.Nat = cmp.Or(n.GetNat(), &pb.NetworkNat{})
		n.Nat.Exempt = nil
		dhcp := n.GetDhcp()
		n.Dhcp = &pb.Dhcp{Enabled: dhcp.Enabled, Pool: dhcp.GetPool(), LeaseTime: dhcp.GetLeaseTime()}
	}
	for _, r := range spec.GetReservations() {
		r.Boot = nil
		r.Options = nil
	}
	isName := func(entry string) bool {
		return strings.HasPrefix(entry, "network:") || strings.HasPrefix(entry, "reservation:")
	}
	for _, r := range spec.GetFirewallRules() {
		r.Log = false
		r.Direction = strings.Replace(r.GetDirection(), "local", "ingress", 1)
		r.Sources = slices.DeleteFunc(slices.Clone(r.GetSources()), isName)
		r.Destinations = slices.DeleteFunc(slices.Clone(r.GetDestinations()), isName)
	}
}

// takesAForwardsPort finds the write that is now refused on purpose: it puts two forwards on
// one port of the primary address. The first release accepted that, and failed one of them.
func takesAForwardsPort(gw *Gateway, request *pb.UpdateRequest) bool {
	trial := &pb.UpdateRequest{Upsert: request.GetUpsert(), Delete: request.GetDelete(), ValidateOnly: true}
	_, err := gw.API.Update(Patiently(gw.T), trial)
	return err != nil && strings.Contains(err.Error(), "of the primary address")
}

func TestRandomUpdatesAreAnsweredAsEachReleaseDid(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		t.Parallel()
		random := Seeded(t)
		old, current := newChangingGateway(t), newChangingGateway(t)
		old.Program = installRelease(old.Gateway, release)
		spec := DrawSpec(random).Spec
		clearNewerFields(spec)
		for _, gw := range []*changingGateway{old, current} {
			gw.Start()
			gw.ApplySpec(spec)
		}

		request := drawUpdate(random, spec)
		for step := range 2 * *randomSteps {
			clearNewerFields(request.GetUpsert())
			request.Delete.DnsRecords = nil
			if takesAForwardsPort(current.Gateway, request) {
				request = drawUpdate(random, spec)
				continue
			}
			want, err := answerTo(t, old.Gateway, request)
			got, _ := answerTo(t, current.Gateway, request)
			got.keep(t, want)
			if t.Failed() {
				t.Fatalf("at step %d, the update %v\nof the spec %v", step, request, spec)
			}

			spec = old.Spec().GetSpec()
			mended := withoutObstacles(request, violationsIn(err))
			switch {
			case !proto.Equal(mended, request):
				request = mended
			case step%30 == 0:
				request = updateTo(spec, DrawSpec(random).Spec)
			default:
				request = drawUpdate(random, spec)
			}
		}
	})
}

// answerTo sends an update, and returns what a control plane learns from it, and its error.
func answerTo(t *testing.T, gw *Gateway, request *pb.UpdateRequest) (facts, error) {
	response, err := gw.API.Update(Patiently(t), request)
	seen := facts{"the code": status.Code(err).String()}
	if violations := violationsIn(err); len(violations) <= 10 { // a longer list may be cut short
		for _, v := range violations {
			// The first release could report it on a resource that the update left alone. That is now its other path.
			for _, path := range []string{v.GetPath(), cmp.Or(v.GetOtherPath(), v.GetPath())} {
				seen[fmt.Sprintf("a violation %s that names %s", v.GetReason(), path)] = "there"
			}
		}
	}
	if err == nil {
		s := response.GetStatus()
		s.Networks = changedOrFailed(response, "networks", s.GetNetworks())
		s.Reservations = changedOrFailed(response, "reservations", s.GetReservations())
		s.Forwards = changedOrFailed(response, "forwards", s.GetForwards())
		s.StaticNats = changedOrFailed(response, "static_nats", s.GetStaticNats())
		s.FirewallRules = changedOrFailed(response, "firewall_rules", s.GetFirewallRules())
		seen.addMessage(t, "the response", response)
		seen.addMessage(t, "the status", gw.Status())
	}
	return seen, err
}

type resourceStatus interface {
	GetName() string
	GetState() pb.State
}

// changedOrFailed leaves out of a reply's list what was upserted with no change, which the first release did not list.
func changedOrFailed[S resourceStatus](response *pb.UpdateResponse, kind string, list []S) []S {
	return slices.DeleteFunc(list, func(s S) bool {
		isChanged := slices.ContainsFunc(response.GetChanges(), func(c *pb.Change) bool { return c.GetPath() == kind+"["+s.GetName()+"]" })
		return !isChanged && s.GetState() != pb.State_STATE_FAILED
	})
}
