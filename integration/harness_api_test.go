package integration

import (
	"fmt"
	"net"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	macA = "02:77:00:00:00:0a"
	macB = "02:77:00:00:00:0b"
	macC = "02:77:00:00:00:0c"
)

var (
	ip        = netip.MustParseAddr
	gatewayIP = ip("10.77.0.1")
	subnet    = netip.MustParsePrefix("10.77.0.0/24")
)

func hardware(mac string) net.HardwareAddr {
	address, err := net.ParseMAC(mac)
	if err != nil {
		panic(err)
	}
	return address
}

// newSpec is the lab's plain spec, with one network "app", plus parts. A Dhcp,
// or a Network without a name, is merged into "app". A Spec is merged whole.
func newSpec(parts ...proto.Message) *pb.Spec {
	app := &pb.Network{Name: "app", Interface: "lan0", Subnet: subnet.String(), Dhcp: &pb.Dhcp{Pool: "10.77.0.100-10.77.0.199"}}
	spec := &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Networks: []*pb.Network{app}}
	for _, part := range parts {
		switch part := part.(type) {
		case *pb.Spec:
			proto.Merge(spec, part)
		case *pb.Uplink:
			proto.Merge(spec.Uplink, part)
		case *pb.Dhcp:
			proto.Merge(app.Dhcp, part)
		case *pb.Network:
			if part.GetName() == "" {
				proto.Merge(app, part)
			} else {
				spec.Networks = append(spec.Networks, part)
			}
		case *pb.Reservation:
			spec.Reservations = append(spec.Reservations, part)
		case *pb.Forward:
			spec.Forwards = append(spec.Forwards, part)
		case *pb.StaticNat:
			spec.StaticNats = append(spec.StaticNats, part)
		case *pb.FirewallRule:
			spec.FirewallRules = append(spec.FirewallRules, part)
		case *pb.Firewall:
			spec.Firewall = part
		default:
			panic(fmt.Sprintf("newSpec has no place for a %T", part))
		}
	}
	return spec
}

// apply replaces the spec with newSpec(parts...).
func (gw *gateway) apply(parts ...proto.Message) *pb.ApplyResponse {
	gw.t.Helper()
	response, err := gw.api.Apply(patiently(gw.t), &pb.ApplyRequest{Spec: newSpec(parts...)})
	check(gw.t, err)
	return response
}

// refuses asserts that newSpec(parts...) fails with code and changes nothing.
func (gw *gateway) refuses(code codes.Code, parts ...proto.Message) *status.Status {
	gw.t.Helper()
	before := gw.spec()
	_, err := gw.api.Apply(patiently(gw.t), &pb.ApplyRequest{Spec: newSpec(parts...)})
	if status.Code(err) != code {
		gw.t.Fatalf("Apply returned %v, want %s", err, code)
	}
	equal(gw.t, "the spec after a refusal", gw.spec(), before)
	return status.Convert(err)
}

func (gw *gateway) spec() *pb.GetSpecResponse {
	gw.t.Helper()
	response, err := gw.api.GetSpec(patiently(gw.t), &pb.GetSpecRequest{})
	check(gw.t, err)
	return response
}

func (gw *gateway) status() *pb.Status {
	gw.t.Helper()
	response, err := gw.api.GetStatus(patiently(gw.t), &pb.GetStatusRequest{})
	check(gw.t, err)
	return response
}

// leases returns the first page of leases, as "ip mac".
func (gw *gateway) leases() (leases []string) {
	gw.t.Helper()
	response, err := gw.api.ListLeases(patiently(gw.t), &pb.ListLeasesRequest{})
	check(gw.t, err)
	for _, lease := range response.GetLeases() {
		leases = append(leases, lease.GetIp()+" "+lease.GetMac())
	}
	return leases
}

// awaitStatus returns the first status that satisfies holds.
func (gw *gateway) awaitStatus(what string, holds func(*pb.Status) bool) *pb.Status {
	gw.t.Helper()
	var last *pb.Status
	satisfied := false
	defer func() {
		if !satisfied {
			gw.t.Logf("the last status: %v", last)
		}
	}()
	eventually(gw.t, what, func() bool {
		last = gw.status()
		satisfied = holds(last)
		return satisfied
	})
	return last
}

func (gw *gateway) converges() *pb.Status {
	gw.t.Helper()
	return gw.awaitStatus("the gateway converges", (*pb.Status).GetConverged)
}
