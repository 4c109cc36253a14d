package spec

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxTimeout is what the kernel's 31 bits hold, at a thousand ticks a second.
const maxTimeout = 24 * 24 * time.Hour

// leastMaxFlows is the least that the kernel itself ever chooses. Far fewer would lock the operator out.
const leastMaxFlows = 1024

// MaxBlocks is how many entries a network's nat.exempt or dns.clients can have.
const MaxBlocks = 4096

// NetworkNAT is how one network's hosts go out. All but Exempt is about IPv4.
type NetworkNAT struct {
	Addresses, Draining []netip.Addr // sorted; no Addresses means the primary
	Sources             Ranges
	MaxConnections      uint32 // of a host; 0: no limit
	Exempt              Ranges // destinations that see the hosts' own addresses
}

// NAT is the NAT settings that all networks share.
type NAT struct {
	Meta
	Timeouts Timeouts
	MaxFlows uint32 // 0: the kernel's
}

// Timeouts say how long idle flows are remembered. Zero leaves the kernel's.
type Timeouts struct {
	UDP, ICMP, TCPEstablished, TCPTransitory, TCPTimeWait time.Duration
}

func (p *parser) networkNAT(at place, src *pb.NetworkNat, n *Network) NetworkNAT {
	seen := map[netip.Addr]place{}
	return NetworkNAT{
		Addresses:      p.natAddresses(at.dot("addresses"), src.GetAddresses(), seen),
		Draining:       p.natAddresses(at.dot("draining"), src.GetDraining(), seen),
		Sources:        p.natSources(at.dot("sources"), src.GetSources(), n),
		MaxConnections: src.GetMaxConnectionsPerHost(),
		Exempt:         p.limitedBlocks(at.dot("exempt"), src.GetExempt()),
	}
}

func (p *parser) natAddresses(field place, texts []string, seen map[netip.Addr]place) (addresses []netip.Addr) {
	for i, text := range texts {
		at := field.item(i)
		addr := p.publicAddress(at, text, parseIPv4)
		if first, taken := seen[addr]; taken {
			p.conflict(at, text, "repeats", first)
		} else if addr.IsValid() {
			seen[addr] = at
			addresses = append(addresses, addr)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

func (p *parser) natSources(at place, texts []string, n *Network) Ranges {
	if len(texts) == 0 {
		return n.Ranges.Of(IPv4)
	}
	return merged(readAll(p, at, texts, func(text string) (netipx.IPRange, error) {
		r, err := parseRangeOrBlock(text)
		if err == nil && !p.lacksValues && n.Subnet.IsValid() && !n.Ranges.Covers(Ranges{r}) {
			err = misspelt(text, "reaches outside the subnet %s and any routed subnets", n.Subnet)
		}
		return r, err
	}))
}

func (p *parser) limitedBlocks(at place, texts []string) Ranges {
	if !p.checkLimit(at, len(texts), MaxBlocks) {
		return nil
	}
	return p.blocks(at, texts, parseAnyBlock)
}

func parseRangeOrBlock(text string) (netipx.IPRange, error) {
	if strings.Contains(text, "-") {
		return parseIPRange(text)
	}
	block, err := parseBlock(text)
	return netipx.RangeOfPrefix(block), err
}

func (p *parser) nat(meta Meta) Resource {
	nat := sourceOf[pb.Nat](meta)
	maxFlows := p.maxFlows(meta.place().dot("max_flows"), nat.GetMaxFlows())
	src := nat.GetTimeouts()
	timeout := func(field, text string) time.Duration {
		at := meta.place().dot("timeouts").dot(field)
		d, ok := p.timer(at, text, time.Second)
		if ok && d > maxTimeout {
			p.badValue(at, text, "is more than the limit of %s", FormatDuration(maxTimeout))
		}
		return d
	}
	return &NAT{Meta: meta, MaxFlows: maxFlows, Timeouts: Timeouts{
		UDP:            timeout("udp", src.GetUdp()),
		ICMP:           timeout("icmp", src.GetIcmp()),
		TCPEstablished: timeout("tcp_established", src.GetTcpEstablished()),
		TCPTransitory:  timeout("tcp_transitory", src.GetTcpTransitory()),
		TCPTimeWait:    timeout("tcp_time_wait", src.GetTcpTimeWait()),
	}}
}

func (p *parser) maxFlows(at place, n uint32) uint32 {
	if n > math.MaxInt32 || (n != 0 && n < leastMaxFlows) {
		p.badValue(at, formatUint(n), "is not a number of flows from %d to %d", leastMaxFlows, math.MaxInt32)
		return 0
	}
	return n
}
