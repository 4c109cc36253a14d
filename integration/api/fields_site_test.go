package api

import (
	"bytes"
	"crypto/rand"
	"maps"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// The cases of the fields for routed subnets, the gateway's own firewall, and DNS.
func init() {
	pods := fieldValues{"networks.routed_subnets.subnet": "10.244.0.0/24"}
	zone := fieldValues{"dns.zones.domain": "example", "dns.zones.upstreams": []string{"203.0.113.1"}}
	record := fieldValues{"dns_records.name": "www", "dns_records.host": "www.priv", "dns_records.values": []string{"10.0.0.1"}}
	isOne := resolves("www.priv", "10.0.0.1")

	maps.Copy(fieldCases, map[string]fieldCase{
		"networks.routed_subnets.subnet": {
			given: fieldValues{"networks.routed_subnets.via": "10.77.0.30"}, from: "10.244.1.0/24", to: "10.244.0.0/24", was: podStaysIn, is: podLeaves,
		},
		"networks.routed_subnets.via":         {given: pods, from: "10.77.0.31", to: "10.77.0.32", was: routesPodsTo("10.77.0.31"), is: routesPodsTo("10.77.0.32")},
		"networks.routed_subnets.reservation": {given: pods, from: "db", to: "target", was: podStaysIn, is: both(podLeaves, routesPodsTo("10.77.0.30"))},
		"networks.nat.exempt":                 {from: []string{}, to: []string{"198.51.100.0/24"}, was: leavesFrom("203.0.113.10"), is: leavesFrom("10.77.0.30")},
		"firewall.default_local":              {from: "allow", to: "drop", was: pingsTheGateway(true), is: pingsTheGateway(false)},

		"networks.dns.enabled": {from: true, to: false, was: resolves("db.priv", "10.77.0.20"), is: leavesPort53},
		"networks.dns.sees": {
			given: fieldValues{"reservations.ip": "10.78.0.20"}, from: []string{}, to: []string{"other"}, was: resolves("db.priv"), is: resolves("db.priv", "10.78.0.20"),
		},
		"networks.dns.clients": {from: []string{}, to: []string{"192.0.2.0/24"}, was: spareIsAnswered(false), is: spareIsAnswered(true)},
		"dns.zones.domain":     {given: zone, from: "corp", to: "example", was: asks("198.51.100.53"), is: asks("203.0.113.1")},
		"dns.zones.upstreams":  {given: zone, from: []string{"198.51.100.53"}, to: []string{"203.0.113.1"}, was: asks("198.51.100.53"), is: asks("203.0.113.1")},
		"dns.cache_size": {
			given: fieldValues{"dns.upstreams": []string{"198.51.100.7"}}, from: uint32(0), to: uint32(1),
			was: both(startsALastingResolver, repeatGoesUpstream(2)), is: repeatGoesUpstream(1),
		},

		"dns_records.name":     {given: record, from: "www", to: "renamed", was: isOne, is: isOne},
		"dns_records.host":     {given: record, from: "web.priv", to: "www.priv", was: resolves("www.priv"), is: both(isOne, resolves("web.priv"))},
		"dns_records.type":     {given: record, from: "TXT", to: "A", was: resolves("www.priv"), is: isOne},
		"dns_records.values":   {given: record, from: []string{"10.0.0.1"}, to: []string{"10.0.0.2"}, was: isOne, is: resolves("www.priv", "10.0.0.2")},
		"dns_records.ttl":      {given: record, from: "", to: "1m", was: hasTTL(5), is: hasTTL(60)},
		"dns_records.networks": {given: record, from: []string{"other"}, to: []string{"app"}, was: resolves("www.priv"), is: isOne},
		"dns_records.reservation": {
			given: record.and(fieldValues{"dns_records.values": []string{}}), from: "db", to: "target",
			was: resolves("www.priv", "10.77.0.20"), is: resolves("www.priv", "10.77.0.30"),
		},
	})
}

func (r *rig) fromAPod() Probe { return r.target.SendFrom("10.244.0.7", UDP, "198.51.100.7:9") }

func podLeaves(r *rig) {
	Reads(r.T, "a pod's source outside", r.Outside.Receives(r.fromAPod()).From.Addr(), "203.0.113.10")
}

func podStaysIn(r *rig) {
	forbidden := r.fromAPod()
	r.Outside.ReceivesOnly(r.target.ControlOutward(), forbidden)
}

func routesPodsTo(router string) sight {
	return func(r *rig) {
		Mentions(r.T, r.Run("ip", "route", "get", "10.244.0.7"), "via "+router+" dev lan0")
		packet := lab.Packet{Protocol: UDP, From: netip.AddrPortFrom(GatewayIP, 9), To: netip.MustParseAddrPort("10.244.0.7:9"), Payload: []byte(rand.Text())}
		Check(r.T, r.Lab.Gateway.Send(packet))
		r.target.Receives(Probe{Packet: packet})
	}
}

func pingsTheGateway(answered bool) sight {
	return func(r *rig) {
		ping := r.target.SendICMP(EchoRequest4, 0, "10.77.0.1")
		isReply := func(f lab.Frame) bool {
			return f.From.Addr() == GatewayIP && bytes.HasSuffix(f.Payload, ping.Payload[8:])
		}
		if answered {
			r.target.Sees("the reply", isReply)
		} else {
			r.target.NeverSaw("a reply", isReply, r.control())
		}
	}
}

func leavesPort53(r *rig) {
	Serve(r.T, r.Lab.Gateway, "another program", UDP, ":53")
	Reads(r.T, "who answers", r.target.Call(UDP, "10.77.0.1:53").Name, "another program")
}

func spareIsAnswered(answered bool) sight {
	return func(r *rig) {
		r.spare.Run("ip", "route", "replace", "default", "via", "192.0.2.10")
		if answered {
			Equal(r.T, "the answer", r.spare.Resolve(GatewayIP, "db.priv"), []string{"10.77.0.20"})
			return
		}
		query := r.spare.Send(TCP, "10.77.0.1:53")
		r.spare.Sees("a closed port", query.Refusal)
	}
}

// startsALastingResolver starts one whose answers may be cached.
func startsALastingResolver(r *rig) {
	r.Outside.ServeZone(lab.Peer, "@ 60 A 192.0.2.1")
}

func repeatGoesUpstream(want int) sight {
	return func(r *rig) {
		label := rand.Text()
		for range 2 {
			Equal(r.T, "the answer", r.target.Resolve(GatewayIP, label+".example"), []string{"192.0.2.1"})
		}
		r.Outside.Receives(r.target.ControlOutward())
		queries := r.Outside.Seen(func(f lab.Frame) bool { return f.To.Port() == 53 && strings.Contains(string(f.Payload), label) })
		Equal(r.T, "the queries upstream", len(queries), want)
	}
}

func hasTTL(want uint32) sight {
	return func(r *rig) {
		reply := r.target.Ask(UDP, GatewayIP, "www.priv", dns.TypeA)
		Equal(r.T, "the TTL", reply.Answer[0].Header().Ttl, want)
	}
}
