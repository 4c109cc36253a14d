// Package precheck recognises input that is certain to be refused, before it is
// decoded. Two bytes on the wire can become a message of two hundred in memory,
// so decoding first would let a request of megabytes take gigabytes.
//
// The checks are crude on purpose: package spec decides what is valid, and
// would refuse everything that is refused here.
package precheck

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

// MaxMalformed is how many malformed entries are still worth decoding, so that
// each can be reported with its own path.
const MaxMalformed = 100_000

// An EntryForm is the least that every valid entry of a list of strings has.
type EntryForm struct {
	Name   string // for messages: "an address"
	needed string // a valid entry has at least one of these characters
}

var (
	address = &EntryForm{Name: "an address", needed: ".:"}
	port    = &EntryForm{Name: "a port", needed: "123456789"}

	entryForms = map[protoreflect.FullName]*EntryForm{
		"gwagent.v1.Uplink.addresses":          address,
		"gwagent.v1.NetworkNat.addresses":      address,
		"gwagent.v1.NetworkNat.draining":       address,
		"gwagent.v1.NetworkNat.sources":        address,
		"gwagent.v1.Forward.sources":           address,
		"gwagent.v1.FirewallRule.sources":      address,
		"gwagent.v1.FirewallRule.destinations": address,
		"gwagent.v1.FirewallRule.ports":        port,
		"gwagent.v1.DhcpOption.ips":            address,
		"gwagent.v1.Dns.upstreams":             address,
		"gwagent.v1.NetworkNat.exempt":         address,
		"gwagent.v1.NetworkDns.clients":        address,
	}
)

// FormOf returns the form of a list's entries, or nil if it has none.
func FormOf(list protoreflect.FieldDescriptor) *EntryForm { return entryForms[list.FullName()] }

// Excludes reports whether entry is malformed. An entry that it lets through may still be invalid.
func (f *EntryForm) Excludes(entry []byte) bool {
	for _, c := range entry {
		if strings.IndexByte(f.needed, c) >= 0 {
			return false
		}
	}
	return true
}

// A listLimit is the most entries that a list can have in a valid spec. For a
// list within a network, it is the sum over all networks.
type listLimit struct {
	entries int
	unit    string
}

var listLimits = limitsOfLists()

func limitsOfLists() map[protoreflect.FullName]listLimit {
	// A network's DHCP reply has 1,200 bytes for options, and each entry takes at least one.
	networks, _ := spec.KindNetwork.Limit()
	reservations, _ := spec.KindReservation.Limit()
	records, _ := spec.KindRecord.Limit()
	dhcpEntries := listLimit{networks * 1200, "entries in all networks"}
	limits := map[protoreflect.FullName]listLimit{
		"gwagent.v1.Dhcp.dns_servers":    dhcpEntries,
		"gwagent.v1.Dhcp.dns_search":     dhcpEntries,
		"gwagent.v1.Dhcp.routes":         dhcpEntries,
		"gwagent.v1.Dhcp.relays":         {networks * spec.MaxRelays, dhcpEntries.unit},
		"gwagent.v1.Dhcp.ntp_servers":    dhcpEntries,
		"gwagent.v1.Dhcp.options":        {networks * spec.MaxOptionCode, dhcpEntries.unit},
		"gwagent.v1.Dhcp.ignore":         {networks * spec.MaxIgnored, dhcpEntries.unit},
		"gwagent.v1.Reservation.options": {reservations * spec.MaxHostOptions, "entries in all reservations"},

		"gwagent.v1.Network.routed_subnets": {spec.MaxRoutedSubnets, dhcpEntries.unit},
		"gwagent.v1.NetworkNat.exempt":      {networks * spec.MaxBlocks, dhcpEntries.unit},
		"gwagent.v1.NetworkDns.clients":     {networks * spec.MaxBlocks, dhcpEntries.unit},
		"gwagent.v1.NetworkDns.sees":        {networks * networks, dhcpEntries.unit},
		"gwagent.v1.Dns.zones":              {spec.MaxZones, "entries"},
		"gwagent.v1.DnsZone.upstreams":      {spec.MaxZones * spec.MaxZoneUpstreams, "entries in all zones"},
		"gwagent.v1.DnsRecord.values":       {records * spec.MaxRecordValues, "entries in all records"},
		"gwagent.v1.DnsRecord.networks":     {records * networks, "entries in all records"},
	}
	resources := 0
	for kind := range spec.Kinds() {
		entries, unit := kind.Limit()
		if entries > 0 {
			limits[kind.Field().FullName()] = listLimit{entries, unit}
		}
		resources += max(entries, 1)
	}
	// An update can delete every resource and create as many others.
	limits["gwagent.v1.UpdateRequest.claims"] = listLimit{2 * resources, "claims"}
	limits["gwagent.v1.UpdateRequest.preferred_pins"] = listLimit{2 * reservations, "pins"}
	return limits
}
