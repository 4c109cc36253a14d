package dnsmasq

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file reads a dhcp-option. As in dnsmasq, a value's type comes from the option if that is a known one, and else from its looks.

const (
	optionNetmask     = 1
	optionRouter      = 3
	optionDNS         = 6
	optionDomain      = 15
	optionMTU         = 26
	optionNTP         = 42
	optionRenew       = 58
	optionRebind      = 59
	optionVendorClass = 60
	optionTFTPName    = 66
	optionBootFile    = 67
	optionUserClass   = 77
	optionArch        = 93
	optionSearch      = 119
	optionSIP         = 120
	optionRoutes      = 121
	optionIPXE        = 175
	optionBootServer  = 255 // dnsmasq's own way to set siaddr

	option6DNS    = 23
	option6Search = 24
	option6SNTP   = 31
	option6NTP    = 56
)

// The names that dnsmasq has for options.
var (
	codes4 = map[string]uint8{
		"netmask": 1, "time-offset": 2, "router": 3, "dns-server": 6, "log-server": 7, "lpr-server": 9, "hostname": 12,
		"boot-file-size": 13, "domain-name": 15, "swap-server": 16, "root-path": 17, "extension-path": 18, "ip-forward-enable": 19,
		"non-local-source-routing": 20, "policy-filter": 21, "max-datagram-reassembly": 22, "default-ttl": 23, "mtu": 26,
		"all-subnets-local": 27, "broadcast": 28, "router-discovery": 31, "router-solicitation": 32, "static-route": 33,
		"trailer-encapsulation": 34, "arp-timeout": 35, "ethernet-encap": 36, "tcp-ttl": 37, "tcp-keepalive": 38, "nis-domain": 40,
		"nis-server": 41, "ntp-server": 42, "vendor-encap": 43, "netbios-ns": 44, "netbios-dd": 45, "netbios-nodetype": 46,
		"netbios-scope": 47, "x-windows-fs": 48, "x-windows-dm": 49, "lease-time": 51, "t1": 58, "t2": 59, "vendor-class": 60,
		"nis+-domain": 64, "nis+-server": 65, "tftp-server": 66, "bootfile-name": 67, "mobile-ip-home": 68, "smtp-server": 69,
		"pop3-server": 70, "nntp-server": 71, "irc-server": 74, "user-class": 77, "client-arch": 93, "client-interface-id": 94,
		"client-machine-id": 97, "posix-timezone": 100, "tzdb-timezone": 101, "ipv6-only": 108, "domain-search": 119,
		"sip-server": 120, "classless-static-route": 121, "tftp-server-address": 150, "server-ip-address": 255,
	}
	codes6 = map[string]uint8{"dns-server": option6DNS, "domain-search": option6Search, "sntp-server": option6SNTP, "ntp-server": option6NTP}
)

var (
	// numberSizes has the bytes of the options that dnsmasq knows to be numbers.
	numberSizes = map[uint8]int{2: 4, 13: 2, 19: 1, 20: 1, 22: 2, 23: 1, 26: 2, 27: 1, 31: 1, 34: 1, 35: 4, 36: 1, 37: 1, 38: 4, 46: 1, 93: 2, 108: 4}
	// alwaysText has the options that dnsmasq knows to be names.
	alwaysText = []uint8{12, 15, 17, 18, 40, 64, 66, 67, 100, 101, optionSearch}

	decimal     = regexp.MustCompile(`^(-?\d+)([bsi]?)$`)
	hexBytes    = regexp.MustCompile(`^[[:xdigit:]]{1,2}(:[[:xdigit:]]{1,2})+$`)
	hexGroups   = regexp.MustCompile(`^[[:xdigit:]]+(:[[:xdigit:]]+)+$`)
	addressList = regexp.MustCompile(`^[\d ,/]*\d\.[\d. ,/]*$`)
)

type optionID struct {
	isIPv6 bool
	code   uint8
}

func (id optionID) compare(other optionID) int {
	order := func(id optionID) int {
		if id.isIPv6 {
			return 256 + int(id.code)
		}
		return int(id.code)
	}
	return cmp.Compare(order(id), order(other))
}

// option is one with its value, which may be empty.
type option struct {
	optionID
	form  valueForm
	texts []string // the value's fields
	bytes []byte   // as it is sent; but in a list of addresses, 0.0.0.0 stands for the gateway
}

type valueForm int

const (
	asText valueForm = iota
	asAddresses
	asBytes
)

// parseOption also adds to the rule's condition the tags that are in the old spelling, without "tag:".
func parseOption(r *rule) (option, error) {
	for rest, more := r.value, true; more; {
		var first field
		first, rest, more = cutField(rest)
		prefix, name, hasPrefix := strings.Cut(first.text, ":")
		switch {
		case prefix == "option6":
			code, err := codeOf(name, codes6)
			if err != nil || !slices.Contains([]uint8{option6DNS, option6Search, option6SNTP, option6NTP}, code) {
				return option{}, errors.New("of DHCPv6's options, the spec has only dhcp.dns_servers, dhcp.dns_search and dhcp.ntp_servers")
			}
			return option{optionID: optionID{true, code}, texts: valuesOf(rest)}, nil
		case prefix == "option" || decimal.MatchString(first.text):
			code, err := codeOf(cmp.Or(name, prefix), codes4)
			if err != nil {
				return option{}, err
			}
			return parseValue(code, strings.TrimSpace(rest))
		case hasPrefix && (prefix == "tag" || prefix == "net"):
			r.condition = append(r.condition, tag(name))
		case hasPrefix:
			return option{}, errors.New("an option within another is not carried over; give the outer one whole, as hex in dhcp.options")
		default:
			r.condition = append(r.condition, tag(first.text))
		}
	}
	return option{}, errors.New("the line names no option")
}

func codeOf(name string, codes map[string]uint8) (uint8, error) {
	number, err := strconv.ParseUint(name, 10, 8)
	code := cmp.Or(codes[strings.ToLower(name)], uint8(number))
	if code == 0 || errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s is not an option that the import knows; give its code in dhcp.options", spec.Quote(name))
	}
	return code, nil
}

// valuesOf leaves out the brackets around IPv6 addresses.
func valuesOf(value string) (texts []string) {
	for _, text := range textsOf(value) {
		if text != "" {
			texts = append(texts, strings.Trim(text, "[]"))
		}
	}
	return texts
}

func parseValue(code uint8, value string) (o option, err error) {
	o = option{optionID: optionID{code: code}, form: asBytes, texts: valuesOf(value)}
	number := decimal.FindStringSubmatch(value)
	switch {
	case slices.Contains(alwaysText, code):
		return o.withText(value), nil
	case (code == optionRenew || code == optionRebind) && leaseTime.MatchString(value):
		var d time.Duration
		d, err = parseTime(value)
		o.bytes = binary.BigEndian.AppendUint32(nil, uint32(d/time.Second))
	case number != nil:
		o.bytes, err = numberBytes(number[1], cmp.Or(map[string]int{"b": 1, "s": 2, "i": 4}[number[2]], numberSizes[code]))
	case hexBytes.MatchString(value):
		for digits := range strings.SplitSeq(value, ":") {
			b, _ := strconv.ParseUint(digits, 16, 8)
			o.bytes = append(o.bytes, byte(b))
		}
	case hexGroups.MatchString(value):
		err = errors.New("dnsmasq cuts short a value with more than one byte between colons; give it as hex in dhcp.options")
	case addressList.MatchString(value):
		return o.withAddresses()
	case code == optionSIP:
		err = errors.New("SIP servers are carried over only as addresses; give their names as hex in dhcp.options")
	default:
		return o.withText(value), nil
	}
	return o, err
}

func (o option) withText(value string) option {
	o.form = asText
	o.bytes = []byte(parseField(value).text)
	return o
}

// numberBytes takes as few of 1, 2 and 4 bytes as the number needs, unless it is given a size.
func numberBytes(digits string, size int) ([]byte, error) {
	n, err := strconv.ParseInt(digits, 10, 33)
	if err != nil {
		return nil, fmt.Errorf("%s does not fit in four bytes", spec.Quote(digits))
	}
	switch {
	case size != 0:
	case n < 0 || n > 0xffff:
		size = 4
	case n > 0xff:
		size = 2
	default:
		size = 1
	}
	return binary.BigEndian.AppendUint32(nil, uint32(n))[4-size:], nil
}

// withAddresses writes a prefix as RFC 3442 does: its length, and the bytes that it covers.
func (o option) withAddresses() (option, error) {
	o.form = asAddresses
	if o.code == optionSIP {
		o.form = asBytes
		o.bytes = []byte{1} // RFC 3361's mark for addresses
	}
	for _, text := range o.texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			o.bytes = append(o.bytes, addr.AsSlice()...)
			continue
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return o, fmt.Errorf("%s is not an address", spec.Quote(text))
		}
		o.form = asBytes
		o.bytes = append(o.bytes, byte(prefix.Bits()))
		o.bytes = append(o.bytes, prefix.Addr().AsSlice()[:(prefix.Bits()+7)/8]...)
	}
	return o, nil
}

// number is the value of an option that holds one.
func (o option) number() (n uint32) {
	for _, b := range o.bytes {
		n = n<<8 | uint32(b)
	}
	return n
}
