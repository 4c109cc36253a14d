package integration

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	"github.com/gwagent/gwagent/internal/specfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	icmp4                             lab.Protocol = 1
	unassigned                        lab.Protocol = 253 // has no ports, and no tracker of its own
	echoRequest4, timestampRequest                 = 8, 13
	unreachable4, adminProhibitedCode              = 3, 13
)

// fromYAML reads part of a spec, for newSpec.
func fromYAML(text string) *pb.Spec {
	spec, err := specfile.Read(strings.NewReader(text))
	if err != nil {
		panic(err)
	}
	return spec
}

// firewallRules reads rules, each of which is a YAML mapping without its braces.
func firewallRules(rules ...string) *pb.Spec {
	return fromYAML("firewall_rules: [{" + strings.Join(rules, "}, {") + "}]")
}

func extraAddresses(addresses ...string) proto.Message { return &pb.Uplink{Addresses: addresses} }

// longList formats every other number, so that no entries merge. Enough of them make a set in the kernel.
func longList(format string, first, last int) (list []string) {
	for n := first; n <= last; n += 2 {
		list = append(list, fmt.Sprintf(format, n))
	}
	return list
}

// icmpMessage is an IPv4 ICMP message with a random identifier and body.
func icmpMessage(kind, code uint8) []byte {
	message := append([]byte{kind, code, 0, 0}, rand.Text()...)
	var sum uint32
	for i := 0; i < len(message); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(message[i:]))
	}
	binary.BigEndian.PutUint16(message[2:], ^uint16(sum%0xffff))
	return message
}

// sendICMP returns once the message is on the wire.
func (h *host) sendICMP(kind, code uint8, to string) probe {
	h.t.Helper()
	p := probe{lab.Packet{
		Protocol: icmp4, Payload: icmpMessage(kind, code),
		From: netip.AddrPortFrom(ip(h.addresses()[0]), 0), To: netip.AddrPortFrom(ip(to), 0),
	}}
	check(h.t, h.Send(p.Packet))
	h.receives(p)
	return p
}

// refusal matches what a reject sends back for the probe.
func (p probe) refusal(f lab.Frame) bool {
	if p.Protocol == tcp {
		return f.Protocol == tcp && f.Flags&lab.RST != 0 && f.To == p.From
	}
	if p.To.Addr().Is6() {
		return isICMPv6(f, 1) && f.Payload[1] == 1 && bytes.HasSuffix(f.Payload, p.Payload[4:]) // unreachable, prohibited
	}
	return f.Protocol == icmp4 && bytes.HasPrefix(f.Payload, []byte{unreachable4, adminProhibitedCode}) && bytes.HasSuffix(f.Payload, p.Payload)
}

// counts returns the counters that have moved: drops by cause, and hits and connections by the resource's path.
func (gw *gateway) counts() map[string]uint64 {
	gw.t.Helper()
	status, counts := gw.status(), map[string]uint64{}
	note := func(name string, n uint64) {
		if n > 0 {
			counts[name] = n
		}
	}
	for _, d := range status.GetDrops() {
		note(d.GetCause(), d.GetPackets())
	}
	for _, r := range status.GetFirewallRules() {
		note("firewall_rules["+r.GetName()+"]", r.GetHits())
	}
	for _, f := range status.GetForwards() {
		note("forwards["+f.GetName()+"]", f.GetConnections())
	}
	return counts
}

func (gw *gateway) explain(protocol, from, to string) *pb.ExplainResponse {
	gw.t.Helper()
	response, err := gw.api.Explain(patiently(gw.t), &pb.ExplainRequest{Protocol: protocol, From: from, To: to})
	check(gw.t, err)
	return response
}

func reasonsOf(warnings []*pb.Warning) (reasons []string) {
	for _, w := range warnings {
		reasons = append(reasons, w.GetReason())
	}
	return reasons
}

// leavesFrom opens a flow from one of the host's addresses, and returns its source as the outside sees it.
func (gw *gateway) leavesFrom(h *host, address string) string {
	gw.t.Helper()
	return gw.outside.receives(h.sendFrom(address, udp, "198.51.100.7:9")).From.Addr().String()
}
