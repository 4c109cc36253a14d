package oncall

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// fileOf writes NewSpec(parts...).
func fileOf(gw *Gateway, parts ...proto.Message) string {
	encoded, err := protojson.Marshal(NewSpec(parts...))
	Check(gw.T, err)
	return gw.File("spec.json", string(encoded))
}

// foretells asserts that diff changes nothing, and prints the words that apply then prints.
func foretells(gw *Gateway, file string, words ...string) {
	gw.T.Helper()
	before := gw.KernelState()
	Mentions(gw.T, gw.CLI("diff", file).Exits(0), words...)
	Equal(gw.T, "the kernel after a diff", gw.KernelState(), before)
	apply := gw.CLI("apply", file)
	Eventually(gw.T, "apply ends", apply.Exited)
	Mentions(gw.T, apply.Output(), words...)
}

func TestDiffShowsThatAPinYieldsAndItsHostMoves(t *testing.T) {
	gw := Start(t, Reserved("a", MacA, ""))
	pinned := gw.Host(MacA).Script().Lease().Address().String()
	foretells(gw, fileOf(gw, Reserved("a", MacA, ""), Reserved("b", MacB, pinned)),
		"effect: reservations[a]: its address changes from "+pinned, "since reservations[b] takes",
		"effect: reservations[a]: its host moves from "+pinned)
	gw.Logs("msg=effect", "reason=PIN_CHANGES", "resource=reservations[a]")
}

func TestDiffShowsWhichHostsANarrowerPoolMoves(t *testing.T) {
	gw := Start(t)
	gw.Host(MacA).Script().Take(IP("10.77.0.190"))
	gw.Host(MacB).Script().Take(IP("10.77.0.110"))
	file := fileOf(gw, &pb.Dhcp{Pool: "10.77.0.100-10.77.0.149"})
	Omits(t, gw.CLI("diff", file).Exits(0), MacB)
	foretells(gw, file, MacA+" has to leave 10.77.0.190")
}

func TestDiffShowsTheValuesOfWhatComesAndGoes(t *testing.T) {
	gw := Start(t, SSHToA)
	foretells(gw, fileOf(gw, FirewallRules("name: all, direction: internal")),
		"+ firewall_rules[all]\n    direction: internal\n    action: allow\n", "protocol: all",
		"- forwards[ssh]\n    protocol: both\n", "public_port: 2023", "private_ip: 10.77.0.20")
	gw.Logs("action=create", "resource=firewall_rules[all]", "rule_action=allow", "protocol=all")
	gw.Logs("action=delete", "resource=forwards[ssh]", "public_port=2023")
}

func TestDiffWarnsAsApplyWould(t *testing.T) {
	t.Parallel()
	for reason, part := range map[string]proto.Message{
		"LINK_ABSENT":        &pb.Network{Name: "db", Interface: "lna1", Subnet: "10.78.0.0/24"},
		"PORT_IN_USE":        LateNetwork,
		"RULE_HIDDEN":        FirewallRules("name: all, direction: egress, action: drop, priority: 1", "name: smtp, direction: egress, protocol: tcp, ports: 25"),
		"RULE_NAMES_ADDRESS": FromYAML("{reservations: {name: a, mac: '" + MacA + "', ip: 10.77.0.20}, firewall_rules: {name: r, direction: egress, action: drop, sources: 10.77.0.20}}"),
		"NO_PUBLIC_ADDRESS":  &pb.Forward{Name: "web", PublicIp: "203.0.113.99", PublicPort: "80", PrivateIp: "10.77.0.20"},
		"DHCP_MTU_TOO_LARGE": &pb.Dhcp{Mtu: 9000},
	} {
		t.Run(reason, func(t *testing.T) {
			gw := Start(t, &pb.Network{Dns: &pb.NetworkDns{Enabled: new(false)}})
			gw.AddLink("lan1", LateMAC)
			Serve(t, gw.Lab.Gateway, "another resolver", UDP, ":53")
			foretells(gw, fileOf(gw, &pb.Network{Dns: &pb.NetworkDns{Enabled: new(false)}}, part), reason)
			gw.Logs("reason=" + reason)
		})
	}
}

func TestDiffCountsTheFlowsThatAWriteEndsAndEndsNone(t *testing.T) {
	gw, a, b, x := TwoHosts(t)
	near, _ := x.Session(PublicSSH, a, ":22")
	b.Receives(x.ControlToB())
	b.Receives(x.ControlToB())
	file := fileOf(gw, &pb.Forward{Name: "ssh-b", PublicPort: "2024", PrivateIp: "10.77.0.22"})
	gw.CLI("diff", file).Exits(0)
	a.Receives(near.Send())
	foretells(gw, file, "live flows that are cut: 1 (FLOWS_CUT)", "ends a TCP connection: 2 (FLOWS_RESET)")
}

func TestAPreviewOfAnyWriteIsWhatTheWriteThenSays(t *testing.T) {
	gw := NewGateway(t)
	random := Seeded(t)
	gw.AddLink("lan1", LateMAC)
	gw.IP("link set lan0 up\nlink set lan1 up") // a link that is down cannot tell whether it has a carrier
	gw.Start()
	warned := 0
	for range 40 {
		request := &pb.ApplyRequest{Spec: DrawSpec(random).Spec, ValidateOnly: true}
		preview, err := gw.API.Apply(Patiently(t), request)
		Check(t, err)
		request.ValidateOnly = false
		written, err := gw.API.Apply(Patiently(t), request)
		Check(t, err)
		Equal(t, "the changes", preview.GetChanges(), written.GetChanges())
		Equal(t, "the effects", preview.GetEffects(), written.GetEffects())
		Equal(t, "the warnings", preview.GetWarnings(), written.GetWarnings())
		if t.Failed() {
			t.Fatal(request)
		}
		warned += len(written.GetWarnings())
	}
	if warned == 0 {
		t.Error("no write had a warning")
	}
}

func TestAKeyThatHasLostItsValueDrawsAWarning(t *testing.T) {
	gw := Start(t)
	file := gw.File("spec.yaml", gw.CLI("get").Exits(0)+"firewall:\n  default_ingress:\n")
	check := Spawn(t, gw.Lab.Gateway, exec.Command("gwagent", "check", file))
	for _, command := range []*Process{check, gw.CLI("diff", file), gw.CLI("apply", file)} {
		Mentions(t, command.Exits(0), "warning: ", "firewall.default_ingress", "has no value, so it means allow")
	}
}

func TestTheStatusShowsPortsProtocolsAndActions(t *testing.T) {
	gw := Start(t, SSHToA, FirewallRules("name: mail, direction: egress, action: reject, protocol: tcp, ports: [25, 587]"))
	Mentions(t, gw.CLI("status").Exits(0), "both      203.0.113.10:2023  10.77.0.20:22", "egress     reject  tcp       25,587")
}

func TestAViolationIsReportedOnWhatWasWrittenAndNamesWhatItDependsOn(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"), SSHToDB, &pb.Forward{Name: "a", PublicPort: "80", Reservation: "db"})
	for text, want := range map[string]string{
		"forwards: {name: new, public_port: 81, reservation: web}":     "forwards[new].reservation reservations[web]",
		"forwards: {name: a, public_port: 2023, reservation: db}":      "forwards[a].public_port forwards[ssh]",
		"forwards: {name: new, public_port: 0, reservation: db}":       "forwards[new].public_port ",
		"networks: {name: app, interface: lan0, subnet: 10.78.0.0/24}": "networks[app] reservations[db]",
	} {
		for _, detail := range gw.RefusesUpdate(codes.InvalidArgument, &pb.UpdateRequest{Upsert: FromYAML(text)}).Details() {
			if list, ok := detail.(*pb.Violations); ok {
				Reads(t, "the violation of "+text, list.GetViolations()[0].GetPath()+" "+list.GetViolations()[0].GetDependsOn(), want)
			}
		}
	}
}

func TestARepeatedUpdateStillReportsWhatItUpserts(t *testing.T) {
	gw := Start(t, SSHToA, SSHToB)
	forwards := gw.Update(Upserting(SSHToB)).GetStatus().GetForwards()
	Equal(t, "whether it lists just that forward", len(forwards) == 1 && forwards[0].GetName() == "ssh-b", true)
}

func TestExplainKnowsTunnelsAndDroppedReplies(t *testing.T) {
	gw := NewGateway(t)
	user := gw.AddTunnel()
	gw.Start()
	gw.Apply(&pb.Network{Name: "vpn", Interface: "tun0", Subnet: "10.99.0.0/24", Dhcp: &pb.Dhcp{Enabled: new(false)}},
		&pb.Forward{Name: "ssh", PublicPort: "2023", PrivateIp: "10.99.0.2", PrivatePort: "22"})
	user.Serve("user", TCP, ":22")
	gw.Outside.Reaches(TCP, PublicSSH)
	obstacles := func() []*pb.Warning { return gw.Explain("tcp", "198.51.100.7", PublicSSH).GetObstacles() }
	Equal(t, "the obstacles on a tunnel", obstacles(), nil)

	gw.Run("nft", "table ip theirs { chain in_only { type filter hook forward priority 0; policy drop; iifname wan0 accept; }; }")
	Eventually(t, "the replies are named", func() bool { return slices.Contains(ReasonsOf(obstacles()), "FOREIGN_DROP_POLICY") })
	Mentions(t, fmt.Sprint(obstacles()), "in_only", "drops its replies")
}
