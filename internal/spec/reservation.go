package spec

import (
	"net/netip"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Reservation gives a host a fixed address.
type Reservation struct {
	Meta
	Network   *Network
	MAC       MAC
	IP, IPv6  netip.Addr // zero: the agent pins one
	Overrides *Overrides // nil if it has none
}

// Declared returns the reservation's address of one family, if the spec gives it.
func (r *Reservation) Declared(family Family) netip.Addr {
	if family == IPv6 {
		return r.IPv6
	}
	return r.IP
}

func (p *parser) reservation(meta Meta) Resource {
	r := &Reservation{Meta: meta}
	at := meta.place()
	src := sourceOf[pb.Reservation](meta)

	networkSought := given(src.GetNetwork())
	if networkSought {
		r.Network, _ = resolve[*Network](p, KindNetwork, at.dot("network"), src.GetNetwork())
	}
	r.MAC, _ = require(p, at.dot("mac"), src.GetMac(), ParseMAC)
	if !networkSought && !given(src.GetIp()) && !given(src.GetIpv6()) {
		p.refuse(at.dot("network"), "is required when there is no ip")
	}

	// Unless the network is named, the first address says which it is.
	address := func(at place, text string, parse func(string) (netip.Addr, error)) netip.Addr {
		addr := optional(p, at, text, parse)
		if addr.IsValid() && !networkSought {
			r.Network = p.networkAround(at, text, addr)
			networkSought = true
		}
		if addr.IsValid() && r.Network != nil && p.checkNonGatewayHost(at, text, addr, r.Network) {
			return addr
		}
		return netip.Addr{}
	}
	r.IP = address(at.dot("ip"), src.GetIp(), parseIPv4)
	r.IPv6 = address(at.dot("ipv6"), src.GetIpv6(), parseIPv6)

	r.Overrides = p.overrides(at, src, r.Network)

	p.takeMAC(r, src.GetMac())
	p.takeIP(r, "ip", src.GetIp(), r.IP)
	p.takeIP(r, "ipv6", src.GetIpv6(), r.IPv6)
	return r
}

// overrides takes a nil network if that is at fault.
func (p *parser) overrides(at place, src *pb.Reservation, n *Network) *Overrides {
	if src.GetBoot() == nil && len(src.GetOptions()) == 0 {
		return nil
	}
	own := &Overrides{p.boot(at.dot("boot"), src.GetBoot()), p.options(at.dot("options"), src.GetOptions(), MaxHostOptions)}
	if n != nil {
		p.checkReplySize(at, &n.DHCP, n.Domain, own)
	}
	return own
}

func (p *parser) takeMAC(r *Reservation, text string) {
	if r.Network == nil || r.MAC.IsZero() {
		return
	}
	if r.Network.DHCP.Ignores(r.MAC) {
		p.conflict(r.place().dot("mac"), text, "would never be told its address, since it is in", r.Network.place().dot("dhcp").dot("ignore"))
	}
	earlier, taken := take(p, &p.g.reservedMACs, macOnNetwork{r.Network.Position, r.MAC}, r)
	if taken {
		p.conflict(r.place().dot("mac"), text, "is already reserved in this network by", earlier.place().dot("mac"))
	}
}

func (p *parser) takeIP(r *Reservation, field, text string, addr netip.Addr) {
	if !addr.IsValid() {
		return
	}
	earlier, taken := take(p, &p.g.reservedIPs, addr, r)
	if taken {
		p.conflict(r.place().dot(field), text, "is already reserved by", earlier.place().dot(field))
	}
}

func (r *Reservation) release(c *holders) {
	c.reservedMACs.Delete(macOnNetwork{r.Network.Position, r.MAC})
	c.reservedIPs.Delete(r.IP)
	c.reservedIPs.Delete(r.IPv6)
}
