package harness

import (
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Spec returns the stored spec, with its generation and store id.
func (gw *Gateway) Spec() *pb.GetSpecResponse {
	gw.T.Helper()
	response, err := gw.API.GetSpec(Patiently(gw.T), &pb.GetSpecRequest{})
	Check(gw.T, err)
	return response
}

// Status returns the current status.
func (gw *Gateway) Status() *pb.Status {
	gw.T.Helper()
	response, err := gw.API.GetStatus(Patiently(gw.T), &pb.GetStatusRequest{})
	Check(gw.T, err)
	return response
}

// Leases returns the first page of leases, as "ip mac".
func (gw *Gateway) Leases() (leases []string) {
	gw.T.Helper()
	for _, lease := range gw.LeasesIn("") {
		leases = append(leases, lease.GetIp()+" "+lease.GetMac())
	}
	return leases
}

// AwaitStatus returns the first status that satisfies holds.
func (gw *Gateway) AwaitStatus(what string, holds func(*pb.Status) bool) *pb.Status {
	gw.T.Helper()
	var last *pb.Status
	satisfied := false
	defer func() {
		if !satisfied {
			gw.T.Logf("the last status: %v", last)
		}
	}()
	Eventually(gw.T, what, func() bool {
		last = gw.Status()
		satisfied = holds(last)
		return satisfied
	})
	return last
}

// Converges waits until every resource is applied, and returns that status.
func (gw *Gateway) Converges() *pb.Status {
	gw.T.Helper()
	return gw.AwaitStatus("the gateway converges", (*pb.Status).GetConverged)
}

// Repaired waits for the first repair since the agent started.
func (gw *Gateway) Repaired() *pb.Activity {
	gw.T.Helper()
	return gw.AwaitStatus("drift is repaired", func(s *pb.Status) bool {
		return s.GetConverged() && s.GetActivity().GetDriftRepairs() > 0
	}).GetActivity()
}

// LeasesIn returns the first page of leases within an address or a CIDR, or of all leases if it is empty.
func (gw *Gateway) LeasesIn(cidr string) []*pb.Lease {
	gw.T.Helper()
	response, err := gw.API.ListLeases(Patiently(gw.T), &pb.ListLeasesRequest{Ip: cidr})
	Check(gw.T, err)
	return response.GetLeases()
}

// DBShows waits until the reservation "db" is pending for a reason.
func (gw *Gateway) DBShows(reason string) (found *pb.ReservationStatus) {
	gw.T.Helper()
	gw.AwaitStatus("db shows "+reason, func(s *pb.Status) bool {
		return slices.ContainsFunc(s.GetReservations(), func(r *pb.ReservationStatus) bool {
			found = r
			return r.GetName() == "db" && r.GetReason() == reason
		})
	})
	return found
}

// WarnsOf waits for a warning, and returns its message.
func (gw *Gateway) WarnsOf(reason string) (message string) {
	gw.T.Helper()
	gw.AwaitStatus("the status warns of "+reason, func(s *pb.Status) bool {
		return slices.ContainsFunc(s.GetWarnings(), func(w *pb.Warning) bool {
			message = w.GetMessage()
			return w.GetReason() == reason
		})
	})
	return message
}

// StopsWarning waits until the status has no warnings.
func (gw *Gateway) StopsWarning() {
	gw.T.Helper()
	gw.AwaitStatus("no warning is left", func(s *pb.Status) bool { return len(s.GetWarnings()) == 0 })
}
