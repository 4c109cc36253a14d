package dataplane

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

func (r *resolver) staticNATs() {
	r.StaticNATs = make([]TranslationReport, len(r.gateway.StaticNATs))
	owners := map[netip.Addr]*spec.StaticNAT{}
	// A reserved host may be passing through an address that another static NAT names. It is that host's.
	for _, byReservation := range []bool{true, false} {
		for i, s := range r.gateway.StaticNATs {
			if (s.Target.Reservation != nil) != byReservation {
				continue
			}
			report := &r.StaticNATs[i]
			if report.Public, report.Problem = s.PublicIP, r.staticConflict(s); report.Problem != nil {
				continue
			}
			report.Target, report.Problem = r.locate(s.Target, spec.IPv4)
			if other := owners[report.Target]; other != nil {
				report.Target, report.Problem = netip.Addr{}, pending(TargetHeld, "the host of static NAT %s is on %s", other.Name, report.Target)
			} else if report.Target.IsValid() {
				owners[report.Target] = s
			}
			report.Problem = cmp.Or(report.Problem, r.forwards.failure)
			r.policy.StaticNATs = append(r.policy.StaticNATs, ruleset.StaticNAT{StaticNAT: s, To: report.Target})
		}
	}
}

func (r *resolver) staticConflict(s *spec.StaticNAT) *Problem {
	switch {
	case s.PublicIP == r.Uplink.Primary:
		return failed(PrimaryAddress, "%s is the primary address, which the gateway itself needs", s.PublicIP).blaming("public_ip", s.PublicIP)
	case slices.ContainsFunc(r.listeners, func(l listener) bool { return l.isAPI && l.addr.Addr() == s.PublicIP }):
		return failed(ShadowsAPI, "would take %s, where the agent's API listens", s.PublicIP).blaming("public_ip", s.PublicIP)
	case !r.onUplink[s.PublicIP]:
		return notOnUplink(s.PublicIP)
	default:
		return nil
	}
}

func networkNotReady(n *spec.Network) *Problem {
	return pending(NetworkNotReady, "waiting for network %s", n.Name)
}

func (r *resolver) locate(t spec.Target, family spec.Family) (netip.Addr, *Problem) {
	if !r.ready[t.Network] || family == spec.IPv6 && !r.ready6[t.Network] {
		return netip.Addr{}, networkNotReady(t.Network)
	}
	if t.Reservation == nil {
		return t.IP, nil
	}
	if addr := r.hosts.Locate(t.Reservation, family); addr.IsValid() {
		return addr, nil
	}
	return netip.Addr{}, pending(TargetHeld, "another machine has the address of %s, whose own host has none", t.Reservation.Name)
}
