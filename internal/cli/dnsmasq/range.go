package dnsmasq

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// addressRange is a dhcp-range of either family.
type addressRange struct {
	at         place
	start, end netip.Addr // without an end, it serves only hosts that have a line
	bits       int        // of the subnet, or 0 if the link says
	label      tag        // that its hosts get
	only       []tag      // that a host must have
	link       string
	lease      time.Duration // 0 if it is not given
	infinite   bool
	slaac      bool
}

var timeUnits = map[string]time.Duration{"": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour, "w": 7 * 24 * time.Hour}

// parseTime reads what leaseTime matches.
func parseTime(text string) (time.Duration, error) {
	digits := strings.TrimRight(strings.ToLower(text), "smhdw")
	count, err := strconv.ParseUint(digits, 10, 32)
	unit := timeUnits[strings.ToLower(text[len(digits):])]
	if err != nil || unit == 0 || time.Duration(count) > (1<<32)*time.Second/unit {
		return 0, fmt.Errorf("%s is not a time that DHCP can carry", spec.Quote(text))
	}
	return time.Duration(count) * unit, nil
}

func parseRange(s setting) (*addressRange, error) {
	r := &addressRange{at: s.at}
	for _, text := range textsOf(s.value) {
		read := r.readAfterStart
		if !r.start.IsValid() {
			read = r.readUpToStart
		}
		if err := read(text); err != nil {
			return nil, err
		}
	}
	switch {
	case !r.start.IsValid():
		return nil, errors.New("the range has no address")
	case r.end.IsValid() && r.end.Less(r.start):
		r.start, r.end = r.end, r.start
	}
	return r, nil
}

func (r *addressRange) readUpToStart(text string) error {
	prefix, rest, _ := strings.Cut(text, ":")
	addr, err := netip.ParseAddr(text)
	switch {
	case err == nil:
		r.start = addr
	case likeIPv4.MatchString(text):
		return fmt.Errorf("%s is not an address", spec.Quote(text))
	case prefix == "tag" || prefix == "net":
		r.only = append(r.only, tag(rest))
	case prefix == "interface":
		r.link = rest
	default:
		r.label = tag(strings.TrimPrefix(text, "set:"))
	}
	return nil
}

func (r *addressRange) readAfterStart(text string) (err error) {
	addr, _ := netip.ParseAddr(text)
	maskBits, _ := net.IPMask(addr.AsSlice()).Size()
	number, _ := strconv.Atoi(text)
	link, isConstructor := strings.CutPrefix(text, "constructor:")
	switch {
	case addr.Is4() && maskBits >= 8:
		r.bits = maskBits
	case addr.Is4() && r.bits != 0: // the broadcast address
	case addr.BitLen() == r.start.BitLen():
		r.end = addr
	case isConstructor:
		r.link = link
	case r.start.Is6() && r.bits == 0 && number > 0 && number <= 128:
		r.bits = number
	case leaseTime.MatchString(text):
		r.lease, err = parseTime(text)
	case text == "infinite":
		r.infinite = true
	case text == "slaac" || text == "ra-only" || text == "ra-stateless" || text == "ra-names":
		r.slaac = true
	case text == "proxy":
		return errors.New("the agent is no proxy for another DHCP server; let it serve the network, with dhcp.boot")
	case text != "static" && text != "":
		return fmt.Errorf("%s has no meaning in a network's dhcp", spec.Quote(text))
	}
	return err
}

// rank orders the ranges of one network, which serves by the first: the pool that an unknown host gets, then any other, then a range without one.
func (r *addressRange) rank() int {
	switch {
	case !r.end.IsValid():
		return 3
	case slices.Contains(r.only, known):
		return 2
	case slices.ContainsFunc(r.only, func(t tag) bool { return !strings.HasPrefix(string(t), "!") }):
		return 1
	default:
		return 0
	}
}

// likelySubnet is for a range whose link is not known: it has the range's mask, or else is a /24 or as much larger as it must be.
func (r *addressRange) likelySubnet() netip.Prefix {
	if r.bits != 0 {
		return netip.PrefixFrom(r.start, r.bits).Masked()
	}
	subnet := netip.PrefixFrom(r.start, 24)
	for r.end.IsValid() && !subnet.Contains(r.end) {
		subnet = netip.PrefixFrom(r.start, subnet.Bits()-1)
	}
	return subnet.Masked()
}
