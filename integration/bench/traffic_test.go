package bench

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

const (
	burstTime = 80 * time.Millisecond
	// burstPackets is within the source ports, and the smallest conntrack table that is usual.
	burstPackets = 50_000
	// The first port of a burst. A burst of new connections counts up from it.
	burstPort = 9999
	sinkPort  = 5300
)

// trafficPath is one way through a gateway.
type trafficPath struct {
	gw               *Gateway
	sender, receiver *lab.Host
	from, to         netip.Addr // as sent
	seenFrom, seenTo netip.Addr // as received
	outbound         bool
}

// trafficPathsOf returns the way in, through the busy forward, and the way out, through masquerade.
func trafficPathsOf(gw *Gateway, translates bool) []trafficPath {
	inside := bareHost(gw, MacA, busyTarget)
	outside := gw.Lab.Outside
	private := IP(busyTarget)
	public := lab.Public
	if !translates {
		public = private
		Check(gw.T, outside.SetDefaultRoute(lab.Public))
	}
	return []trafficPath{
		{gw, outside, inside, lab.Peer, public, lab.Peer, private, false},
		{gw, inside, outside, private, lab.Peer, public, lab.Peer, true},
	}
}

// open empties conntrack, then passes a packet each way, which establishes one
// flow and proves the translation. The sink stays unread, so packets end cheaply in its full queue.
func (p trafficPath) open() (sink net.PacketConn) {
	t := p.gw.T
	timeProgram(p.gw, "conntrack", "--flush")
	source, err := p.sender.ListenPacket("udp4", netip.AddrPortFrom(p.from, burstPort).String())
	Check(t, err)
	defer source.Close()
	sink, err = p.receiver.ListenPacket("udp4", netip.AddrPortFrom(p.seenTo, sinkPort).String())
	Check(t, err)

	Check(t, sink.SetDeadline(time.Now().Add(*Patience)))
	Check(t, source.SetDeadline(time.Now().Add(*Patience)))
	_, err = source.WriteTo(nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.to, sinkPort)))
	Check(t, err)
	_, caller, err := sink.ReadFrom(make([]byte, 1))
	Check(t, err)
	Reads(t, "the source", caller.(*net.UDPAddr).IP, p.seenFrom.String())
	_, err = sink.WriteTo(nil, caller)
	Check(t, err)
	_, _, err = source.ReadFrom(make([]byte, 1))
	Check(t, err)
	return sink
}

// burst sends small packets as fast as one core carries them, and returns how many arrive a second.
func (p trafficPath) burst(newFlows bool) float64 {
	t := p.gw.T
	defer p.open().Close()
	raw, err := p.sender.ListenPacket("ip4:255", "")
	Check(t, err)
	defer raw.Close()
	conn := ipv4.NewPacketConn(raw)
	batch := make([]ipv4.Message, 64)
	for i := range batch {
		batch[i] = ipv4.Message{Buffers: [][]byte{p.packet()}, Addr: &net.IPAddr{IP: p.to.AsSlice()}}
	}

	before := p.arrived()
	began := time.Now()
	for sent := 0; sent < burstPackets && time.Since(began) < burstTime; sent += len(batch) {
		if newFlows {
			for i, m := range batch {
				p.setPorts(m.Buffers[0][ipv4.HeaderLen:], uint16(burstPort+1+sent+i))
			}
		}
		_, err := conn.WriteBatch(batch, 0)
		Check(t, err)
	}
	took := time.Since(began)
	return float64(p.arrived()-before) / took.Seconds()
}

// setPorts gives a UDP header a flow of its own. Outbound flows also differ in their destination:
// towards one, they would use up the public ports that many forwards leave free.
func (p trafficPath) setPorts(header []byte, port uint16) {
	binary.BigEndian.PutUint16(header, port)
	if p.outbound {
		binary.BigEndian.PutUint16(header[2:], port)
	}
}

// packet fills the smallest Ethernet frame. The kernel completes its IP header; UDP needs no checksum.
func (p trafficPath) packet() []byte {
	const payload = 18
	packet := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, byte(UDP), 0, 0}, p.from.AsSlice(), p.to.AsSlice())
	for _, field := range []uint16{burstPort, sinkPort, 8 + payload, 0} {
		packet = binary.BigEndian.AppendUint16(packet, field)
	}
	return append(packet, make([]byte, payload)...)
}

func (p trafficPath) arrived() uint64 {
	link, err := p.receiver.Netlink.LinkByName(lab.HostLink)
	Check(p.gw.T, err)
	return link.Attrs().Statistics.RxPackets
}

// BenchmarkTraffic compares gateways in identical labs.
func BenchmarkTraffic(b *testing.B) {
	table := newResults(b)
	twoRules := peerGateway(b)
	twoRules.Run("nft", "-f", twoRules.File("ruleset", nftNAT("", "udp dport 5300 dnat to "+busyTarget)))
	gateways := []struct {
		name  string
		paths []trafficPath
	}{
		{"10 forwards", trafficPathsOf(agentGateway(b, manyForwards(10)), true)},
		{"two nft rules", trafficPathsOf(twoRules, true)},
		{"100,000 forwards", trafficPathsOf(agentGateway(b, manyForwards(100_000)), true)},
		{"plain routing", trafficPathsOf(peerGateway(b), false)},
		{"iptables, 10,000 rules", trafficPathsOf(iptablesGateway(b, "legacy"), true)},
	}
	for way, through := range []string{"forward", "masquerade"} {
		for _, unit := range []string{"packets/s", "connections/s"} {
			var all []*series
			for _, g := range gateways {
				all = append(all, &series{name: g.name, take: func() float64 { return g.paths[way].burst(unit == "connections/s") }})
			}
			interleave(fullOrQuick(19, 2), all...)
			few, nft, many, routing, iptables := all[0], all[1], all[2], all[3], all[4]
			measure := unit + ", " + through + ", "
			table.row(measure+few.name, few, nft, atLeastTimes(0.95))
			table.row(measure+many.name, many, nft, atLeastTimes(0.95))
			table.row(measure+many.name, many, routing, goal{})
			table.row(measure+many.name, many, iptables, goal{})
		}
	}
}
