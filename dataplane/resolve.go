package dataplane

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Hosts knows where reserved hosts are.
type Hosts interface {
	// Locate returns the address at which traffic for the reservation's host
	// reaches no other machine. There may be none.
	Locate(*spec.Reservation, spec.Family) netip.Addr
}

// resolver fits a gateway to the machine: it yields the policy, and the reasons
// for all that it had to leave out. It changes nothing.
type resolver struct {
	gateway   *spec.Gateway
	machine   *machine
	added     []address // by the agent
	listeners []listener
	hosts     Hosts

	*Report
	ready map[*spec.Network]bool
}

func (r resolver) resolve() *Report {
	r.Report = &Report{policy: &ruleset.Policy{}}
	r.ready = map[*spec.Network]bool{}
	r.uplink()
	for _, n := range r.gateway.Networks {
		r.Networks = append(r.Networks, r.network(n))
	}
	r.forwards()
	return r.Report
}

func (r *resolver) uplink() {
	u := &r.Uplink
	if u.Link, u.Problem = r.machine.find(r.gateway.Uplink.Link); u.Problem != nil {
		return
	}
	for _, a := range r.machine.addresses {
		if a.Link != u.Link.Index {
			continue
		}
		u.Addresses = append(u.Addresses, a.Prefix.Addr())
		if !u.Primary.IsValid() && a.Prefix.Addr().Is4() && !slices.Contains(r.added, a) {
			u.Primary = a.Prefix.Addr()
		}
	}
	r.policy.Uplink, r.policy.Primary = u.Link.Index, u.Primary

	switch {
	case !u.Link.Up:
		u.Problem = pending(LinkDown, "%s is down; the operating system brings the uplink up", u.Link.Name)
	case len(u.Addresses) == 0:
		u.Problem = pending(NoPublicAddress, "waiting for an address on %s", u.Link.Name)
	}
}

func (r *resolver) network(n *spec.Network) NetworkReport {
	link, problem := r.machine.find(n.Link)
	if conflict := r.networkConflict(n, link); conflict != nil {
		// Its rules would take another link's traffic for spoofed.
		return NetworkReport{Problem: conflict}
	}
	r.policy.Networks = append(r.policy.Networks, ruleset.Network{Network: n, Link: link.Index})
	r.ready[n] = problem == nil
	if problem == nil && n.Masquerade && !r.Uplink.Primary.IsValid() {
		problem = pending(NoPublicAddress, "hosts cannot go out: the uplink has no primary address")
	}
	return NetworkReport{Problem: problem, Link: link}
}

func (r *resolver) networkConflict(n *spec.Network, link Link) *Problem {
	if link.Index != 0 {
		field := "interface"
		if n.Link.Interface == "" {
			field = "mac"
		}
		if link.Index == r.Uplink.Link.Index {
			return failed(LinkInUse, "%s is the uplink", link.Name).blaming(field, n.Link)
		}
		for _, other := range r.policy.Networks {
			if other.Link == link.Index {
				return failed(LinkInUse, "%s belongs to network %s", link.Name, other.Name).blaming(field, n.Link)
			}
		}
	}
	for _, a := range r.machine.addresses {
		if a.Link != link.Index && a.Prefix.Overlaps(n.Subnet) && !slices.Contains(r.added, a) {
			return failed(SubnetOverlap, "%s overlaps %s on %s", n.Subnet, a.Prefix, r.machine.link(a.Link).Name).
				blaming("subnet", n.Subnet)
		}
	}
	return nil
}

func (r *resolver) forwards() {
	r.Forwards = make([]ForwardReport, len(r.gateway.Forwards))
	r.policy.Forwards = make([]ruleset.Forward, 0, len(r.gateway.Forwards))
	declared := r.declaredOnPrimary()
	onUplink := map[netip.Addr]bool{}
	for _, addr := range r.Uplink.Addresses {
		onUplink[addr] = true
	}
	noPrimary := pending(NoPublicAddress, "the uplink has no primary address")

	for i, f := range r.gateway.Forwards {
		report := &r.Forwards[i]
		report.Public = cmp.Or(f.PublicIP, r.Uplink.Primary)
		switch report.Problem = cmp.Or(r.shadowed(f, report.Public), declared.collision(f)); {
		case report.Problem != nil:
		case !report.Public.IsValid():
			report.Problem = noPrimary
		case f.PublicIP.IsValid() && !onUplink[f.PublicIP]:
			report.Problem = pending(NoPublicAddress, "%s is not on the uplink", f.PublicIP)
		default:
			report.Target, report.Problem = r.locate(f.Target, spec.FamilyOf(report.Public))
			r.policy.Forwards = append(r.policy.Forwards, ruleset.Forward{Forward: f, Public: report.Public, To: report.Target})
		}
	}
}

func (r *resolver) locate(t spec.Target, family spec.Family) (netip.Addr, *Problem) {
	if !r.ready[t.Network] {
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

// conflicts lists the resources that clash with the machine.
func (r *Report) conflicts(g *spec.Gateway) (found spec.Violations) {
	add := func(list string, name spec.Name, p *Problem) {
		if p != nil && p.field != "" {
			found = append(found, spec.Violation{
				Reason: spec.Conflict, Path: spec.Path(list, name) + "." + p.field, Value: p.value, Message: p.Message,
			})
		}
	}
	for i, n := range r.Networks {
		add("networks", g.Networks[i].Name, n.Problem)
	}
	for i, f := range r.Forwards {
		add("forwards", g.Forwards[i].Name, f.Problem)
	}
	return found
}
