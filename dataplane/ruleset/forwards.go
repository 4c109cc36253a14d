package ruleset

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/internal/spec"
)

// maxPorts sizes the sets of forwarded ports. A set without a size is resized
// in the background, and a dump of it then repeats and omits elements.
const maxPorts = 131072

var portProtocols = []spec.Protocol{spec.TCP, spec.UDP}

func (f *family) setName(stem string) string { return fmt.Sprint(stem, f.version) }

// Every forwarded port is in forwarded, and either in targets or, if its forward
// drops, in held: Linux 6.1 cannot test a map for membership. They hold an element
// a port, because a range in a map would send every port to the first one.
func (f *family) forwarded() string { return f.setName("forwarded") }
func (f *family) targets() string   { return f.setName("pat") }
func (f *family) held() string      { return f.setName("held") }

// connections counts flows by port. Packets add its elements, so a port that is
// never used costs nothing to read, and a retarget keeps its count.
func (f *family) connections() string { return f.setName("connections") }

// ConnectionSets name the sets that count each forwarded port's flows, by PortKey.
var ConnectionSets = []string{ipv4.connections(), ipv6.connections()}

// A port in restricted is open only to its entries in sources. There is one of
// those a protocol, because nft cannot reload a protocol in a key with ranges.
func (f *family) restricted() string             { return f.setName("restricted") }
func (f *family) sources(p spec.Protocol) string { return f.setName("sources") + "_" + p.String() }

func (f *family) publicPort() fields { return fields{f.daddr, l4proto, dport} }
func (f *family) sourceKey() fields  { return fields{f.daddr, dport, f.saddr} }

func (c *compiler) forwardSets(f *family) {
	ports := f.publicPort().kind()
	forwarded := c.roomySet(nftables.Set{Name: f.forwarded(), KeyType: ports, Size: maxPorts}, len(c.Forwards))
	restricted := c.set(nftables.Set{Name: f.restricted(), KeyType: ports, Size: maxPorts})
	held := c.set(nftables.Set{Name: f.held(), KeyType: ports, Size: maxPorts})
	c.table.Sets = append(c.table.Sets, &Set{
		Set: nftables.Set{Name: f.connections(), KeyType: ports, Size: 2 * maxPorts, Dynamic: true}, Follows: f.forwarded(),
	})
	targets := c.roomySet(nftables.Set{
		Name: f.targets(), KeyType: ports, Size: maxPorts, IsMap: true, DataType: fields{f.daddr, dport}.kind(),
	}, len(c.Forwards))
	sources := map[spec.Protocol]Elements{}
	for _, p := range portProtocols {
		sources[p] = c.set(nftables.Set{Name: f.sources(p), KeyType: f.sourceKey().kind(), Interval: true, Concatenation: true})
	}

	for _, forward := range c.Forwards {
		if forward == nil || familyOf(forward.Public) != f {
			continue
		}
		first, last := forward.PublicPorts.First, forward.PublicPorts.Last
		for _, p := range forward.Protocols {
			for offset := range forward.PublicPorts.Len() {
				port := first + uint16(offset)
				key := PortKey(forward.Public, p, port)
				forwarded[key] = ""
				if forward.To.IsValid() {
					targets[key] = Value(addrPort(forward.To, forward.PrivatePort(port)))
				} else {
					held[key] = ""
				}
				if len(forward.Sources) > 0 {
					restricted[key] = ""
				}
			}
			for _, source := range forward.Sources {
				low := append(addrPort(forward.Public, first), source.From().AsSlice()...)
				high := append(addrPort(forward.Public, last), source.To().AsSlice()...)
				sources[p][Key(low)+Key(high)] = ""
			}
		}
	}
}

// In a concatenation, each field is padded to four bytes.

// PortKey is a public port's key in the sets of forwards.
func PortKey(addr netip.Addr, p spec.Protocol, port uint16) Key {
	return Key(appendPort(append(addr.AsSlice(), byte(p), 0, 0, 0), port))
}

func addrPort(addr netip.Addr, port uint16) []byte { return appendPort(addr.AsSlice(), port) }

func appendPort(b []byte, port uint16) []byte {
	return append(binary.BigEndian.AppendUint16(b, port), 0, 0)
}
