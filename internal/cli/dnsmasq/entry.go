package dnsmasq

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

var (
	leaseTime = regexp.MustCompile(`^\d+[smhdwSMHDW]?$`)
	// likeIPv4 also matches a mistyped address, which must not pass for a name.
	likeIPv4 = regexp.MustCompile(`^\d+\.\d+\.\d`)
	// hostPart holds the addresses such as [::56], whose prefix dnsmasq fills in.
	hostPart = netip.MustParsePrefix("::/64")
)

// entry is the value of a dhcp-host option, whose fields come in any order.
type entry struct {
	host
	macs       []spec.MAC
	tags       []tag
	ignore     bool
	hasAddress bool // maybe one that is left out. Without any, the entry holds in every network.

	dropped []string // a message for each field that is left out
	badMAC  error    // the first, which is the cause if the line has no good one

	rank     int  // in the table
	byEthers bool // made from a line of /etc/ethers
}

func (im *importer) appendEntry(entries []*entry, at place, value string) []*entry {
	e := &entry{host: host{at: at}}
	for _, field := range textsOf(value) {
		if err := e.read(field); err != nil {
			im.report(at, skipped, "%v", err)
			return entries
		}
	}
	if e.tags != nil && !im.Full {
		e.drop("set:"+string(e.tags[0]), "a host has no tags; --full gives its reservation the options that they choose")
	}
	return append(entries, e)
}

// appendEther reads a line of /etc/ethers: a MAC, and an IPv4 address or a name.
func (im *importer) appendEther(entries []*entry, at place, words []string) []*entry {
	mac, err := parseMAC(words[0])
	e := &entry{host: host{at: at}, macs: []spec.MAC{mac}, byEthers: true}
	switch {
	case err != nil:
	case len(words) > 2:
		err = errors.New("a line of an ethers file has a MAC, and one address or name")
	case likeIPv4.MatchString(words[1]):
		err = e.readAddress(words[1], words[1])
	default:
		e.name = words[1]
	}
	if err != nil {
		im.report(at, skipped, "%v", err)
		return entries
	}
	return append(entries, e)
}

// read takes in one field. An error means that the line cannot be used.
func (e *entry) read(field string) error {
	prefix, _, hasColon := strings.Cut(strings.ToLower(field), ":")
	switch {
	case field == "", field == "id:*": // the agent always goes by the MAC
	case field == "ignore":
		e.ignore = true
	case field == "infinite":
		e.drop(field, neverAsks)
	case leaseTime.MatchString(field):
		e.drop(field, "the lease time is the network's dhcp.lease_time")
	case hasColon && prefix == "id":
		e.drop(field, "the host is known by its MAC alone")
	case hasColon && (prefix == "set" || prefix == "net"):
		e.tags = append(e.tags, tag(field[len("set:"):]))
	case hasColon && prefix == "tag":
		e.drop(field, "the reservation holds whatever the host's tags")
	case strings.HasPrefix(field, "["):
		return e.readAddress(field, strings.Trim(field, "[]"))
	case hasColon:
		e.readMAC(field)
	case likeIPv4.MatchString(field):
		return e.readAddress(field, field)
	case e.name != "":
		e.drop(field, "a reservation has one name")
	default:
		e.name = field
	}
	return nil
}

func (e *entry) drop(field, why string) {
	e.dropped = append(e.dropped, fmt.Sprintf("%s is left out: %s", spec.Quote(field), why))
}

func (e *entry) readMAC(field string) {
	mac, err := parseMAC(field)
	if err != nil {
		e.badMAC = cmp.Or(e.badMAC, err)
		e.dropped = append(e.dropped, err.Error())
		return
	}
	e.macs = append(e.macs, mac)
}

func (e *entry) readAddress(field, text string) error {
	e.hasAddress = true
	// dnsmasq can give a host a whole block of IPv6 addresses, as in [fd00::4/126].
	block, err := netip.ParsePrefix(text)
	isBlock := err == nil && block.Addr().Is6()
	if isBlock {
		text = block.Addr().String()
	}
	if addr, err := netip.ParseAddr(text); err == nil && hostPart.Contains(addr) {
		e.drop(field, "it lacks its prefix")
		return nil
	}
	addr, err := parseAddress(text)
	if err != nil {
		return err
	}
	if (addr.Is4() && e.v4.IsValid()) || (addr.Is6() && e.v6.IsValid()) {
		e.drop(field, "a reservation has one address of each family")
		return nil
	}
	e.setAddress(addr)
	if isBlock && !block.IsSingleIP() {
		e.dropped = append(e.dropped, fmt.Sprintf("of %s, only %s is reserved", block, addr))
	}
	return nil
}
