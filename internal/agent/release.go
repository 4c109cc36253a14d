package agent

import (
	"errors"
	"fmt"
	"math"
	"net/netip"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The errors of Release.
var (
	// ErrNoLease means that nothing matches.
	ErrNoLease = errors.New("there is no such lease")
	// ErrReserved means that each lease that matches is on its host's reserved address.
	ErrReserved = errors.New("would get the same address again; change or delete its reservation instead")
)

// Release takes back the leases that match, but for those on their host's reserved address, and returns them.
func (a *Agent) Release(caller string, filter LeaseFilter) (released []*pb.Lease, err error) {
	view := a.view()
	if view.Gateway == nil { // DHCP may already have a first spec, and so list stored leases
		return nil, ErrNoLease
	}
	matching, _ := view.Hosts.Leases(filter, math.MaxInt)
	err = ErrNoLease
	for _, l := range matching {
		if r := view.Gateway.ReservationAt(l.Addr); r != nil && r.MAC == l.MAC {
			err = fmt.Errorf("the host of %s %w", r.Path(), ErrReserved)
			continue
		}
		a.dhcp.Revoke(l.Addr)
		a.Log.Info("lease taken back", "caller", caller, "network", l.Network, "mac", l.MAC, "ip", l.Addr)
		now, _ := a.Leases(LeaseFilter{After: l.Addr.Prev(), Within: netip.PrefixFrom(l.Addr, l.Addr.BitLen())}, 1)
		released = append(released, now...)
	}
	if released == nil {
		return nil, err
	}
	return released, nil
}
