package status

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Leases returns up to limit leases in address order, and whether more follow.
func Leases(hosts *dhcpd.Hosts, filter dhcpd.Filter, limit int) (page []*pb.Lease, more bool) {
	leases, more := hosts.Leases(filter, limit)
	clock := clock(hosts.Epoch())
	for _, l := range leases {
		entry := &pb.Lease{
			Network: string(l.Network), Mac: l.MAC.String(), Ip: l.Addr.String(), Hostname: l.Hostname, Reservation: string(l.Reservation),
			StartTime: clock.at(l.Since), RenewTime: clock.at(l.Renewed), ExpireTime: clock.at(l.Expires),
		}
		if m := l.Move; m != nil {
			entry.Move = &pb.Move{To: text(m.To), Reason: string(m.Reason), Message: describeMove(m), Deadline: clock.at(m.Deadline)}
		}
		page = append(page, entry)
	}
	return page, more
}

// clock is the time of day from which the lease clock counts.
type clock time.Time

// at drops the fraction, because the start is measured anew each time and the same instant must read the same.
func (c clock) at(t dhcpd.Instant) *timestamppb.Timestamp {
	if t == 0 {
		return nil
	}
	return timestamppb.New(time.Time(c).Add(time.Duration(t)).Truncate(time.Second))
}

func moveProblem(w dhcpd.Whereabouts) *problem.Problem {
	if w.Move == nil {
		return nil
	}
	return problem.Pending(w.Move.Reason, "%s", describeMove(w.Move))
}

func describeMove(m *dhcpd.Move) string {
	var why string
	switch m.Reason {
	case problem.AwaitingRenewal:
		why = "moves at its next renewal"
	case problem.AwaitingRequest:
		why = "has been told to move, and has yet to ask for its new address"
	case problem.MoveOverdue:
		why = "should have moved by now; is the host up, with its DHCP client running?"
	case problem.HostElsewhere:
		why = fmt.Sprintf("has no lease from this gateway, so nothing can move it: restart its DHCP client, or reserve %s", m.From)
	case problem.AddressHeld:
		why = fmt.Sprintf("waits for %s to leave %s", m.Blocker, m.To)
	case problem.AddressInUse:
		why = fmt.Sprintf("%s uses %s without a lease", m.Blocker, m.To)
	case problem.AddressDeclined:
		why = fmt.Sprintf("%s was declined as being in use, and is quarantined", m.To)
	case problem.PoolExhausted:
		why = "the pool has no address for it to move to"
	case problem.DHCPDisabled:
		why = "cannot be moved while DHCP is off"
	case problem.LeaseStoreFailing:
		why = "is not moved while leases cannot be stored"
	}
	return fmt.Sprintf("holds %s; %s", m.From, why)
}
