package integration

import (
	"slices"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// violations returns a refusal's violations, as "reason path" and the other path of a conflict.
func violations(refusal *status.Status) (list []string) {
	for _, detail := range refusal.Details() {
		if detail, ok := detail.(*pb.Violations); ok {
			for _, v := range detail.GetViolations() {
				list = append(list, v.GetReason()+" "+v.GetPath()+" "+v.GetOtherPath())
			}
		}
	}
	return list
}

func TestAConflictIsRefusedNamingBothSides(t *testing.T) {
	t.Parallel()
	for name, parts := range map[string][]proto.Message{
		"one address twice": {
			&pb.Reservation{Name: "one", Mac: macA, Ip: "10.77.0.30"},
			&pb.Reservation{Name: "two", Mac: macB, Ip: "10.77.0.30"},
		},
		"one MAC in two cases": {
			&pb.Reservation{Name: "one", Mac: "02:77:00:00:00:0a", Ip: "10.77.0.30"},
			&pb.Reservation{Name: "two", Mac: "02:77:00:00:00:0A", Ip: "10.77.0.31"},
		},
		"both against tcp": {
			&pb.Forward{Name: "one", Protocol: "both", PublicPort: "80", PrivateIp: "10.77.0.30"},
			&pb.Forward{Name: "two", Protocol: "tcp", PublicPort: "80", PrivateIp: "10.77.0.31"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t, sshToA)
			found := violations(gw.refuses(codes.InvalidArgument, parts...))
			if len(found) != 1 {
				t.Fatalf("the violations are %q, want one", found)
			}
			mentions(t, found[0], "CONFLICT", "[one]", "[two]")
			gw.host(macA).at("10.77.0.20").receives(gw.outside.send(tcp, "203.0.113.10:2023"))
		})
	}
}

func TestARefusalCarriesEveryViolation(t *testing.T) {
	refusal := start(t).refuses(codes.InvalidArgument,
		&pb.Reservation{Name: "db", Mac: "not a MAC", Ip: "10.77.0.20"},
		&pb.Forward{Name: "big", PublicPort: "70000", PrivateIp: "10.77.0.20"},
		&pb.Forward{Name: "lost", PublicPort: "80", Reservation: "nobody"},
		&pb.Forward{Name: "gateway", PublicPort: "81", PrivateIp: "10.77.0.1"},
		&pb.Forward{Name: "elsewhere", PublicPort: "82", PrivateIp: "10.99.0.20"},
	)
	var paths []string
	for _, detail := range refusal.Details() {
		if detail, ok := detail.(*errdetails.BadRequest); ok {
			for _, v := range detail.GetFieldViolations() {
				paths = append(paths, v.GetField())
			}
		}
	}
	slices.Sort(paths)
	equal(t, "the paths", paths, []string{
		"forwards[big].public_port", "forwards[elsewhere].private_ip", "forwards[gateway].private_ip",
		"forwards[lost].reservation", "reservations[db].mac",
	})
}

func TestASpecReadsBackAsSentAndRepeatsHarmlessly(t *testing.T) {
	parts := []proto.Message{
		&pb.Reservation{Name: "zeta", Mac: "02:77:00:00:00:0B", Ip: "10.77.0.21"},
		&pb.Reservation{Name: "Alpha", Mac: "0277.0000.000A", Ip: "10.77.0.20"},
		&pb.Forward{Name: "web", Protocol: "TCP", PublicPort: " 443", Reservation: "zeta", Sources: []string{"203.0.113.0/24", "192.0.2.1"}},
		&pb.Forward{Name: "dns", PublicPort: "5300:5301", Reservation: "Alpha"},
	}
	gw := start(t, parts...)
	gw.host(macA).script().lease()
	gw.converges()
	equal(t, "the spec", gw.spec().GetSpec(), newSpec(parts...))
	transactions := gw.rulesetGeneration()

	again := gw.apply(parts...)
	equal(t, "the generation", again.GetGeneration(), 1)
	equal(t, "the changes", again.GetChanges(), nil)

	slices.Reverse(parts)
	reordered := gw.apply(parts...)
	equal(t, "the generation after reordering", reordered.GetGeneration(), 2)
	equal(t, "the changes of reordering", reordered.GetChanges(), nil)
	equal(t, "the reordered spec", gw.spec().GetSpec(), newSpec(parts...))
	equal(t, "the kernel's count of transactions", gw.rulesetGeneration(), transactions)

	gw.apply()
	if slices.Equal(gw.rulesetGeneration(), transactions) {
		t.Error("the kernel counted no transaction for a real change")
	}
}

func TestAForwardShadowsAListenerOnlyIfAsked(t *testing.T) {
	gw := start(t)
	serve(t, gw.lab.Gateway, "sshd", tcp, ":22")
	gw.host(macA).at("10.77.0.20").serve("A", tcp, ":22")
	ssh := &pb.Forward{Name: "ssh", Protocol: "tcp", PublicPort: "22", PrivateIp: "10.77.0.20"}

	mentions(t, gw.refuses(codes.FailedPrecondition, ssh).Message(), "forwards[ssh]", "shadow_local")
	reads(t, "the service on port 22", gw.outside.call(tcp, "203.0.113.10:22").Name, "sshd")

	ssh.ShadowLocal = true
	gw.apply(ssh)
	reads(t, "the service on port 22", gw.outside.call(tcp, "203.0.113.10:22").Name, "A")
}

func TestAForwardNeverShadowsTheAPI(t *testing.T) {
	gw := newGateway(t)
	gw.start(gw.listenFlags(testca.New(t))...)

	api := &pb.Forward{Name: "api", PublicPort: "7440-7449", PrivateIp: "10.77.0.20", ShadowLocal: true}
	mentions(t, gw.refuses(codes.FailedPrecondition, api).Message(), "forwards[api]", "7443")
}

func TestALinkThatArrivesLateIsConfigured(t *testing.T) {
	gw := start(t, &pb.Network{Name: "late", Mac: "02:77:ff:00:00:02", Subnet: "10.78.0.0/24"})
	reads(t, "the network without its link", gw.status().GetNetworks()[1].GetState(), "STATE_PENDING")

	segment := gw.addLink("ens9", "02:77:ff:00:00:02")
	reads(t, "the network's link", gw.converges().GetNetworks()[1].GetInterface(), "ens9")
	reads(t, "the DHCP server", gw.hostOn(segment, macA).script().lease().Server(), "10.78.0.1")
}
