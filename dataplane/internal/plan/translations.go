package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// fit installs translations in the policy, or records why it cannot. One whose
// only problem is its target is installed all the same, so that it drops what it gets.
func (f *fitter) fit(forwards []*spec.Forward, staticNATs []*spec.StaticNAT) {
	for _, forward := range forwards {
		f.record(forward, f.fitForward(forward))
	}
	// A reserved host may be passing through an address that another static NAT
	// names. The address is then that host's, so those by reservation go first.
	for _, byReservation := range []bool{true, false} {
		for _, s := range staticNATs {
			if (s.Target.Reservation != nil) == byReservation {
				f.record(s, f.fitStaticNAT(s))
			}
		}
	}
}

func (f *fitter) record(r spec.Resource, p *problem.Problem) {
	switch {
	case p == nil:
	case p.Failed:
		f.failed.Set(r.Info().Slot, unapplied{r, p})
	default:
		f.pending.Set(r.Info().Slot, unapplied{r, p})
	}
}

func (f *fitter) fitForward(forward *spec.Forward) *problem.Problem {
	if conflict := cmp.Or(f.forwardConflict(forward, f.services), f.outranked(forward)); conflict != nil {
		return conflict
	}
	public := f.publicOf(forward)
	if !public.IsValid() {
		return noPrimary
	}
	if !f.onUplink[public] {
		return notOnUplink(public)
	}
	target, held := f.locate(forward.Target, spec.FamilyOf(public))
	f.change.AddForward(&ruleset.Forward{Forward: forward, Public: public, To: target})
	return held
}

// forwardConflict finds a service on the gateway whose port the forward would take.
func (l *Links) forwardConflict(f *spec.Forward, listeners []Listener) *problem.Problem {
	for _, listener := range listeners {
		port := listener.Addr.Port()
		takesPort := f.PublicPorts.Contains(port) && slices.Contains(f.Protocols, listener.Protocol)
		if !takesPort || !listener.receives(l.publicOf(f), l.Uplink.Link.Index) {
			continue
		}
		if listener.IsAPI {
			return problem.Failed(problem.ShadowsAPI, "would take tcp port %d, where the agent's API listens", port).
				Blaming("public_port", f.PublicPorts)
		}
		if !f.ShadowLocal {
			return problem.Failed(problem.ShadowsListener,
				"would take %s port %d, where a service on the gateway listens; set shadow_local to take it anyway", listener.Protocol, port).
				Blaming("public_port", f.PublicPorts)
		}
	}
	return nil
}

// outranked fails a forward that defaults to the primary address, on a port of one that spells it out.
func (f *fitter) outranked(forward *spec.Forward) *problem.Problem {
	if forward.PublicIP.IsValid() {
		return nil
	}
	return f.portConflict(forward)
}

// portConflict finds a forward on one of the same ports of the primary address, where one of
// the two spells the address out and the other does not. Only the machine shows that they collide.
func (l *Links) portConflict(f *spec.Forward) *problem.Problem {
	primary := l.Uplink.Primary
	if !primary.IsValid() || l.publicOf(f) != primary {
		return nil
	}
	var otherSpelling netip.Addr
	if !f.PublicIP.IsValid() {
		otherSpelling = primary
	}
	for port := range f.PortsOn(otherSpelling) {
		if other := l.gateway.ForwardOn(port); other != nil {
			return problem.Failed(problem.PortConflict, "forward %s takes %s port %d of the primary address %s",
				other.Name, port.Protocol, port.Port, primary).Blaming("public_port", f.PublicPorts)
		}
	}
	return nil
}

func (f *fitter) fitStaticNAT(s *spec.StaticNAT) *problem.Problem {
	if conflict := f.staticNATConflict(s, f.services); conflict != nil {
		return conflict
	}
	if !f.onUplink[s.PublicIP] {
		return notOnUplink(s.PublicIP)
	}
	target, held := f.locate(s.Target, spec.IPv4)
	if other := f.change.After.StaticNATTo(target); other != nil {
		held = problem.Pending(problem.TargetHeld, "the host of static NAT %s is on %s", other.Name, target)
		target = netip.Addr{}
	}
	f.change.AddStaticNAT(&ruleset.StaticNAT{StaticNAT: s, To: target})
	return held
}

// staticNATConflict finds why the gateway itself needs the static NAT's address.
func (l *Links) staticNATConflict(s *spec.StaticNAT, listeners []Listener) *problem.Problem {
	isAPI := func(listener Listener) bool { return listener.IsAPI && listener.Addr.Addr() == s.PublicIP }
	switch {
	case s.PublicIP == l.Uplink.Primary:
		return problem.Failed(problem.PrimaryAddress, "%s is the primary address, which the gateway itself needs", s.PublicIP).
			Blaming("public_ip", s.PublicIP)
	case s.PublicIP == l.own:
		return problem.Failed(problem.PrimaryAddress, "%s is the address that the gateway itself leaves from", s.PublicIP).
			Blaming("public_ip", s.PublicIP)
	case slices.ContainsFunc(listeners, isAPI):
		return problem.Failed(problem.ShadowsAPI, "would take %s, where the agent's API listens", s.PublicIP).Blaming("public_ip", s.PublicIP)
	default:
		return nil
	}
}

// locate returns the private address that a translation leads to now, or why there is none.
func (f *fitter) locate(t spec.Target, family spec.Family) (netip.Addr, *problem.Problem) {
	if !f.Network(t.Network).carries(family) {
		return netip.Addr{}, NetworkNotReady(t.Network)
	}
	if t.Reservation == nil {
		return t.IP, nil
	}
	if addr := f.hosts.Locate(t.Reservation, family); addr.IsValid() {
		return addr, nil
	}
	return netip.Addr{}, problem.Pending(problem.TargetHeld, "another machine has the address of %s, whose own host has none", t.Reservation.Name)
}

// NetworkNotReady is the problem of a translation into a network that cannot take traffic.
func NetworkNotReady(n *spec.Network) *problem.Problem {
	return problem.Pending(problem.NetworkNotReady, "waiting for network %s", n.Name)
}
