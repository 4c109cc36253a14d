package agent

import (
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/dhcpd/lease"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// LeaseFilter selects leases.
type LeaseFilter = dhcpd.Filter

// Leases returns up to limit leases in address order, and whether more follow.
func (a *Agent) Leases(filter LeaseFilter, limit int) (page []*pb.Lease, more bool) {
	leases, more := a.dhcp.Leases(filter, limit)
	epoch := epoch(a.dhcp.Epoch())
	for _, l := range leases {
		entry := &pb.Lease{
			Network: string(l.Network), Mac: l.MAC.String(), Ip: l.Addr.String(), Hostname: l.Hostname, Reservation: string(l.Reservation),
			StartTime: epoch.at(l.Since), RenewTime: epoch.at(l.Renewed), ExpireTime: epoch.at(l.Expires),
		}
		if m := l.Move; m != nil {
			entry.Move = &pb.Move{To: text(m.To), Reason: string(m.Reason), Message: explainMove(l.Addr, m), Deadline: epoch.at(m.Deadline)}
		}
		page = append(page, entry)
	}
	return page, more
}

// epoch is the time of day from which the lease clock counts.
type epoch time.Time

// at drops the fraction, because the epoch is measured anew each time and the same instant must read the same.
func (e epoch) at(t lease.Instant) *timestamppb.Timestamp {
	if t == 0 {
		return nil
	}
	return timestamppb.New(time.Time(e).Add(time.Duration(t)).Truncate(time.Second))
}

func moveProblem(w dhcpd.Whereabouts) *dataplane.Problem {
	if w.Move == nil {
		return nil
	}
	return &dataplane.Problem{Reason: dataplane.Reason(w.Move.Reason), Message: explainMove(w.Current, w.Move)}
}

func explainMove(current netip.Addr, m *lease.Move) string {
	var why string
	switch m.Reason {
	case lease.AwaitingRenewal:
		why = "moves at its next renewal"
	case lease.AwaitingRequest:
		why = "has been told to move, and has yet to ask for its new address"
	case lease.Overdue:
		why = "should have moved by now; is the host up, with its DHCP client running?"
	case lease.AddressHeld:
		why = fmt.Sprintf("waits for %s to leave %s", m.Blocker, m.To)
	case lease.AddressInUse:
		why = fmt.Sprintf("%s uses %s without a lease", m.Blocker, m.To)
	case lease.AddressDeclined:
		why = fmt.Sprintf("%s was declined as being in use, and rests", m.To)
	case lease.PoolExhausted:
		why = "the pool has no address for it to move to"
	case lease.NotServing:
		why = "cannot be moved while DHCP is off"
	case lease.StoreFailing:
		why = "is not moved while leases cannot be stored"
	}
	return fmt.Sprintf("holds %s; %s", current, why)
}
