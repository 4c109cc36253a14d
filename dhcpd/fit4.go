package dhcpd

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
)

const (
	// minMessageSize is the largest packet that every client must accept.
	minMessageSize = 576
	// fixedSize is a reply's headers, and the most that the type, the server id, the timers, rapid commit and the end take.
	fixedSize = wire.IPv4HeaderLen + wire.UDPHeaderLen + optionsOffset + 3 + 6 + 3*6 + 2 + 1
	// nonceSize is what options 145 and 90 add.
	nonceSize = 3 + 30
)

// settingsByNeed starts with the options that a host can least do without. Any others follow by code.
var settingsByNeed = []dhcpv4.OptionCode{
	dhcpv4.OptionSubnetMask, dhcpv4.OptionRouter, dhcpv4.OptionInterfaceMTU, dhcpv4.OptionDomainNameServer,
	dhcpv4.OptionClasslessStaticRoute, dhcpv4.OptionDomainName, dhcpv4.OptionDNSDomainSearchList,
}

func codesByNeed(options dhcpv4.Options) []uint8 {
	rank := func(code uint8) int {
		if i := slices.IndexFunc(settingsByNeed, func(c dhcpv4.OptionCode) bool { return c.Code() == code }); i >= 0 {
			return i
		}
		return len(settingsByNeed) + int(code)
	}
	return slices.SortedFunc(maps.Keys(options), func(a, b uint8) int { return cmp.Compare(rank(a), rank(b)) })
}

// asksFor is true of every option if the client lists none.
func (req *request4) asksFor(code uint8) bool {
	asked := req.Options.Get(dhcpv4.OptionParameterRequestList)
	return asked == nil || slices.Contains(asked, code)
}

// maxReply is the size of the largest packet that the client takes (RFC 2132, section 9.10). One
// that does not say, as dhclient does not, takes a whole Ethernet frame in practice, and any reply fits that.
func (req *request4) maxReply() int {
	size, err := req.MaxMessageSize()
	if err != nil {
		return math.MaxInt
	}
	return max(int(size), minMessageSize)
}

// settingsFrom returns all of a host's settings if the client is sure to take them. Otherwise
// it returns those that it has asked for, as far as they fit, and whether that is all of them.
func (req *request4) settingsFrom(all options4) (_ options4, whole bool) {
	size := fixedSize
	if !req.client.Nonce.IsZero() {
		size += nonceSize
	}
	for _, code := range echoedOptions {
		size += optionSize(req.Options.Get(code))
	}
	total := size + len(all.encoded)
	if total <= minMessageSize {
		return all, true
	}
	limit := req.maxReply()
	if total <= limit && limit != math.MaxInt {
		return all, true
	}

	chosen := dhcpv4.Options{}
	whole = true
	for _, code := range codesByNeed(all.byCode) {
		value := all.byCode[code]
		switch {
		case !req.asksFor(code):
		case size+optionSize(value) > limit:
			whole = false
		default:
			chosen[code] = value
			size += optionSize(value)
		}
	}
	return encodeOptions4(chosen), whole
}

// optionSize counts a code and a length for each part of a long option (RFC 3396).
func optionSize(value []byte) int {
	const maxPart = 255
	return len(value) + 2*((len(value)+maxPart-1)/maxPart)
}
