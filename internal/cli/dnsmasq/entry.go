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

	dropped []string // why each field that is left out is
	badMAC  error    // the first, which is the cause if the line has no good one

	rank     int  // in the table
	byEthers bool // made from a line of /etc/ethers
}

func (im *importer) appendEntry(entries []*entry, at place, value string) []*entry {
	l := &entry{host: host{at: at}}
	for _, field := range textsOf(value) {
		if err := l.read(field); err != nil {
			im.report(at, skipped, "%v", err)
			return entries
		}
	}
	if l.tags != nil && !im.Full {
		l.drop("set:"+string(l.tags[0]), "a host has no tags; --full gives its reservation the options that they choose")
	}
	return append(entries, l)
}

// appendEther reads a line of /etc/ethers: a MAC, and an IPv4 address or a name.
func (im *importer) appendEther(entries []*entry, at place, words []string) []*entry {
	mac, err := parseMAC(words[0])
	l := &entry{host: host{at: at}, macs: []spec.MAC{mac}, byEthers: true}
	switch {
	case err != nil:
	case len(words) > 2:
		err = errors.New("a line of an ethers file has a MAC, and one address or name")
	case likeIPv4.MatchString(words[1]):
		err = l.readAddress(words[1], words[1])
	default:
		l.name = words[1]
	}
	if err != nil {
		im.report(at, skipped, "%v", err)
		return entries
	}
	return append(entries, l)
}

// read takes in one field. An error means that the line cannot be used.
func (l *entry) read(field string) error {
	prefix, _, hasColon := strings.Cut(strings.ToLower(field), ":")
	switch {
	case field == "", field == "id:*": // the agent always goes by the MAC
	case field == "ignore":
		l.ignore = true
	case field == "infinite":
		l.drop(field, neverAsks)
	case leaseTime.MatchString(field):
		l.drop(field, "the lease time is the network's dhcp.lease_time")
	case hasColon && prefix == "id":
		l.drop(field, "the host is known by its MAC alone")
	case hasColon && (prefix == "set" || prefix == "net"):
		l.tags = append(l.tags, tag(field[len("set:"):]))
	case hasColon && prefix == "tag":
		l.drop(field, "the reservation holds whatever the host's tags")
	case strings.HasPrefix(field, "["):
		return l.readAddress(field, strings.Trim(field, "[]"))
	case hasColon:
		l.readMAC(field)
	case likeIPv4.MatchString(field):
		return l.readAddress(field, field)
	case l.name != "":
		l.drop(field, "a reservation has one name")
	default:
		l.name = field
	}
	return nil
}

func (l *entry) drop(field, why string) {
	l.dropped = append(l.dropped, fmt.Sprintf("%s is left out: %s", spec.Quote(field), why))
}

func (l *entry) readMAC(field string) {
	mac, err := parseMAC(field)
	switch {
	case err != nil:
		l.badMAC = cmp.Or(l.badMAC, err)
		l.dropped = append(l.dropped, err.Error())
	default:
		l.macs = append(l.macs, mac)
	}
}

func (l *entry) readAddress(field, text string) error {
	l.hasAddress = true
	// dnsmasq can give a host a whole block of IPv6 addresses, as in [fd00::4/126].
	block, err := netip.ParsePrefix(text)
	isBlock := err == nil && block.Addr().Is6()
	if isBlock {
		text = block.Addr().String()
	}
	if addr, err := netip.ParseAddr(text); err == nil && hostPart.Contains(addr) {
		l.drop(field, "it lacks its prefix")
		return nil
	}
	addr, err := parseAddress(text)
	if err != nil {
		return err
	}
	if (addr.Is4() && l.v4.IsValid()) || (addr.Is6() && l.v6.IsValid()) {
		l.drop(field, "a reservation has one address of each family")
		return nil
	}
	l.setAddress(addr)
	if isBlock && !block.IsSingleIP() {
		l.dropped = append(l.dropped, fmt.Sprintf("of %s, only %s is reserved", block, addr))
	}
	return nil
}
