package spec

import (
	"net/netip"
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// StaticNAT gives a private host a public address of its own.
type StaticNAT struct {
	Meta
	PublicIP netip.Addr
	Target   Target
}

func (s *StaticNAT) uses() []Resource         { return s.Target.uses() }
func (s *StaticNAT) namedHosts() []netip.Addr { return s.Target.namedHosts() }

func (p *parser) staticNAT(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.StaticNat](meta)
	s := &StaticNAT{Meta: meta}
	s.PublicIP = p.publicAddress(at.dot("public_ip"), src.GetPublicIp(), parseIPv4)
	s.Target = p.target(at, IPv4, src.GetReservation(), src.GetPrivateIp())

	if s.PublicIP.IsValid() {
		p.takeStaticPublic(s, src.GetPublicIp())
	}
	if s.Target != (Target{}) {
		p.takeStaticHost(s)
	}
	return s
}

func (p *parser) takeStaticPublic(s *StaticNAT, text string) {
	at := s.place().dot("public_ip")
	for _, n := range slices.Backward(p.g.networks) {
		if _, pooled := slices.BinarySearchFunc(n.NAT.Addresses, s.PublicIP, netip.Addr.Compare); pooled {
			p.conflict(at, text, "is already used by", n.place().dot("nat.addresses"))
			return
		}
	}
	earlier, taken := take(p, &p.g.staticPublics, s.PublicIP, s)
	if taken {
		p.conflict(at, text, "is already used by", earlier.place().dot("public_ip"))
	}
}

func (p *parser) takeStaticHost(s *StaticNAT) {
	earlier, taken := take(p, &p.g.staticHosts, s.host(), s)
	if taken {
		at, text := s.targetField()
		earlierAt, _ := earlier.targetField()
		p.conflict(at, text, "is the same host as", earlierAt)
	}
}

func (s *StaticNAT) release(c *holders) {
	c.staticPublics.Delete(s.PublicIP)
	c.staticHosts.Delete(s.host())
}

// host goes by address where it can, so that a reservation and its own address count as one host.
func (s *StaticNAT) host() staticHost {
	r := s.Target.Reservation
	switch {
	case r == nil:
		return staticHost{addr: s.Target.IP}
	case r.IP.IsValid():
		return staticHost{addr: r.IP}
	default:
		return staticHost{reservation: r.Name.Key()}
	}
}

// targetField returns the field that names the host, and its text.
func (s *StaticNAT) targetField() (place, string) {
	src := sourceOf[pb.StaticNat](s.Meta)
	if s.Target.Reservation != nil {
		return s.place().dot("reservation"), src.GetReservation()
	}
	return s.place().dot("private_ip"), src.GetPrivateIp()
}
