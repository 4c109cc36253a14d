package dataplane

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

func (r *resolver) forwards() {
	r.Forwards = make([]TranslationReport, len(r.gateway.Forwards))
	r.policy.Forwards = make([]ruleset.Forward, 0, len(r.gateway.Forwards))
	declared := r.declaredOnPrimary()

	for i, f := range r.gateway.Forwards {
		report := &r.Forwards[i]
		report.Public = cmp.Or(f.PublicIP, r.Uplink.Primary)
		switch report.Problem = cmp.Or(r.shadowed(f, report.Public), declared.collision(f)); {
		case report.Problem != nil:
		case !report.Public.IsValid():
			report.Problem = noPrimary
		case f.PublicIP.IsValid() && !r.onUplink[f.PublicIP]:
			report.Problem = notOnUplink(f.PublicIP)
		default:
			report.Target, report.Problem = r.locate(f.Target, spec.FamilyOf(report.Public))
			r.policy.Forwards = append(r.policy.Forwards, ruleset.Forward{Forward: f, Public: report.Public, To: report.Target})
		}
	}
}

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

func (r *resolver) locate(t spec.Target, family spec.Family) (netip.Addr, *Problem) {
	if !r.ready[t.Network] || family == spec.IPv6 && !r.ready6[t.Network] {
		return netip.Addr{}, pending(NetworkNotReady, "waiting for network %s", t.Network.Name)
	}
	if t.Reservation == nil {
		return t.IP, nil
	}
	if addr := r.hosts.Locate(t.Reservation, family); addr.IsValid() {
		return addr, nil
	}
	return netip.Addr{}, pending(TargetHeld, "another machine has the address of %s, whose own host has none", t.Reservation.Name)
}

// portOwners says which forward takes each port of each protocol.
type portOwners map[protocolPort]*spec.Forward

type protocolPort struct {
	protocol spec.Protocol
	port     uint16
}

// declaredOnPrimary finds the forwards that spell the primary address out. Only
// the machine shows that they can collide with those that leave it to default.
func (r *resolver) declaredOnPrimary() portOwners {
	owners := portOwners{}
	for _, f := range r.gateway.Forwards {
		if f.PublicIP.IsValid() && f.PublicIP == r.Uplink.Primary {
			for port := range portsOf(f) {
				owners[port] = f
			}
		}
	}
	return owners
}

func (owners portOwners) collision(f *spec.Forward) *Problem {
	if len(owners) == 0 || f.PublicIP.IsValid() {
		return nil
	}
	for p := range portsOf(f) {
		if other := owners[p]; other != nil {
			return failed(PortConflict, "forward %s takes %s port %d of the primary address %s", other.Name, p.protocol, p.port, other.PublicIP)
		}
	}
	return nil
}

func portsOf(f *spec.Forward) iter.Seq[protocolPort] {
	return func(yield func(protocolPort) bool) {
		for _, protocol := range f.Protocols {
			for offset := range f.PublicPorts.Len() {
				if !yield(protocolPort{protocol, f.PublicPorts.First + uint16(offset)}) {
					return
				}
			}
		}
	}
}

func (r *resolver) shadowed(f *spec.Forward, public netip.Addr) *Problem {
	for _, l := range r.listeners {
		if !f.PublicPorts.Contains(l.addr.Port()) || !slices.Contains(f.Protocols, l.protocol) || !l.hears(public, r.Uplink.Link.Index) {
			continue
		}
		if l.isAPI {
			return failed(ShadowsAPI, "would take tcp port %d, where the agent's API listens", l.addr.Port()).
				blaming("public_port", f.PublicPorts)
		}
		if !f.ShadowLocal {
			return failed(ShadowsListener, "would take %s port %d, where a service on the gateway listens; set shadow_local to take it anyway",
				l.protocol, l.addr.Port()).blaming("public_port", f.PublicPorts)
		}
	}
	return nil
}
