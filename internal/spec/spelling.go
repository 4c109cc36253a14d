package spec

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go4.org/netipx"
)

// This file reads single values. Every function takes spaces around its text,
// and every error starts with the quoted text.

func misspelt(text, format string, args ...any) error {
	return fmt.Errorf("%s %s", Quote(text), fmt.Sprintf(format, args...))
}

// given reports whether an optional value is set.
func given(text string) bool { return strings.TrimSpace(text) != "" }

func nameOf(text string) Name { return Name(strings.TrimSpace(text)) }

const maxNameLength = 63

// isWord reports whether s is 1 to 63 letters, digits, ".", "_" or "-".
func isWord(s string) bool {
	for i := range len(s) {
		c := s[i]
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '.', c == '_', c == '-':
		default:
			return false
		}
	}
	return len(s) >= 1 && len(s) <= maxNameLength
}

func parseName(text string) (Name, error) {
	name := nameOf(text)
	if !isWord(string(name)) {
		return "", misspelt(text, `is not a name: use 1 to 63 letters, digits, ".", "_" or "-"`)
	}
	return name, nil
}

func parseText(text string) (string, error) {
	s := strings.TrimSpace(text)
	if strings.ContainsFunc(s, unicode.IsControl) {
		return "", misspelt(text, "has a control character")
	}
	return s, nil
}

func parseInterface(text string) (string, error) {
	s := strings.TrimSpace(text)
	forbidden := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("/:%", r) }
	if len(s) > 15 || s == "." || s == ".." || strings.ContainsFunc(s, forbidden) {
		return "", misspelt(text, `is not an interface name: use up to 15 ASCII characters, without spaces, "/", ":" or "%%"`)
	}
	return s, nil
}

// parseDomain returns a domain in lower case, without a final dot.
func parseDomain(text string) (string, error) {
	s := strings.TrimSuffix(strings.TrimSpace(text), ".")
	ok := len(s) <= 253
	for label := range strings.SplitSeq(s, ".") {
		ok = ok && isWord(label) && label[0] != '-' && label[len(label)-1] != '-'
	}
	if !ok {
		return "", misspelt(text, "is not a domain name such as app.internal")
	}
	return strings.ToLower(s), nil
}

// ParseMAC reads the address of a single machine, in either case, with ":", "-",
// Cisco dots or nothing between octets. Groups need no leading zeros.
func ParseMAC(text string) (MAC, error) {
	s := strings.TrimSpace(text)
	bits, ok := parseHexGroups(splitMAC(s), 12)
	if !ok {
		return MAC{}, misspelt(text, "is not a MAC address such as 02:00:5e:10:00:0a")
	}
	var mac MAC
	for i := range mac {
		mac[i] = byte(bits >> (40 - 8*i))
	}
	if !mac.IsHost() {
		return MAC{}, misspelt(text, "is a multicast, broadcast or zero MAC address, which no machine has")
	}
	return mac, nil
}

// splitMAC returns a MAC's groups of digits: six, Cisco's three, or just one. For any other number it returns none.
func splitMAC(s string) []string {
	switch {
	case strings.Count(s, "-") == 5:
		return strings.Split(s, "-")
	case strings.Count(s, ":") == 5:
		return strings.Split(s, ":")
	case strings.Count(s, ".") == 2:
		return strings.Split(s, ".")
	case len(s) == 12:
		return []string{s}
	default:
		return nil
	}
}

// parseHexGroups reads a number whose digits are shared evenly among groups, which may omit leading zeros.
func parseHexGroups(groups []string, digits int) (number uint64, ok bool) {
	for _, group := range groups {
		width := digits / len(groups)
		n, err := strconv.ParseUint(group, 16, 64)
		if err != nil || len(group) > width {
			return 0, false
		}
		number = number<<(4*width) | n
	}
	return number, len(groups) > 0
}

// ParseDuration reads "90s", "15m", "1h30m", "1d", "1d12h" or bare seconds.
func ParseDuration(text string) (time.Duration, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	if _, err := strconv.ParseUint(s, 10, 64); err == nil {
		s += "s"
	}
	days, rest, found := strings.Cut(s, "d")
	if !found {
		days = "0"
		rest = s
	} else if rest == "" {
		rest = "0s"
	}
	const day = 24 * time.Hour
	n, daysErr := strconv.ParseUint(days, 10, 16)
	d, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || d < 0 || d > math.MaxInt64-time.Duration(n)*day {
		return 0, misspelt(text, "is not a duration such as 90s, 15m, 1h30m or 1d")
	}
	return time.Duration(n)*day + d, nil
}

// FormatDuration writes d without its zero units: "1h", "1m30s", "0s".
func FormatDuration(d time.Duration) string {
	s := strings.Replace(d.String(), "m0s", "m", 1)
	return strings.Replace(s, "h0m", "h", 1)
}

// isPlain refuses the two forms that netip takes but that match no packet.
func isPlain(addr netip.Addr) bool { return addr.Zone() == "" && !addr.Is4In6() }

// isUnicast reports whether a packet for addr goes to one machine.
func isUnicast(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast() || addr.IsLoopback()
}

func parseIPv4(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	switch {
	case err != nil:
		return netip.Addr{}, misspelt(text, "is not an IPv4 address such as 10.0.0.20")
	case !addr.Is4():
		return netip.Addr{}, onlyIPv4(text)
	case !isUnicast(addr):
		return netip.Addr{}, misspelt(text, "is not a unicast address")
	}
	return addr, nil
}

func parseIPv6(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !addr.Is6() || !isPlain(addr) || !isUnicast(addr) {
		return netip.Addr{}, misspelt(text, "is not a unicast IPv6 address such as fd00:1::20")
	}
	return addr, nil
}

// ParseAddr reads a unicast address of either family.
func ParseAddr(text string) (netip.Addr, error) {
	if strings.Count(text, ":") > 1 {
		return parseIPv6(text)
	}
	if _, err := netip.ParseAddr(strings.TrimSpace(text)); err != nil {
		return netip.Addr{}, misspelt(text, "is not an address such as 10.0.0.20 or fd00:1::20")
	}
	return parseIPv4(text)
}

func onlyIPv4(text string) error {
	return misspelt(text, "is IPv6, and only IPv4 is supported here")
}

// ParsePrefix reads a CIDR of either family, or a bare address as a prefix of
// its full length. It keeps host bits.
func ParsePrefix(text string) (netip.Prefix, error) {
	s := strings.TrimSpace(text)
	if !strings.Contains(s, "/") {
		if addr, err := netip.ParseAddr(s); err == nil && isPlain(addr) {
			return netip.PrefixFrom(addr, addr.BitLen()), nil
		}
	} else if prefix, err := netip.ParsePrefix(s); err == nil && isPlain(prefix.Addr()) {
		return prefix, nil
	}
	return netip.Prefix{}, misspelt(text, "is not an address or a CIDR such as 10.0.0.0/24")
}

// parseAnyBlock reads a prefix that stands for all of its addresses. Host bits
// are refused, since either they or the length must be a mistake.
func parseAnyBlock(text string) (netip.Prefix, error) {
	prefix, err := ParsePrefix(text)
	if err == nil && prefix != prefix.Masked() {
		return netip.Prefix{}, misspelt(text, "has host bits set; did you mean %s?", prefix.Masked())
	}
	return prefix, err
}

// parseBlock is parseAnyBlock for IPv4.
func parseBlock(text string) (netip.Prefix, error) {
	prefix, err := parseAnyBlock(text)
	if err == nil && !prefix.Addr().Is4() {
		return netip.Prefix{}, onlyIPv4(text)
	}
	return prefix, err
}

func parseIPRange(text string) (netipx.IPRange, error) {
	low, high, _ := strings.Cut(text, "-")
	from, fromErr := parseIPv4(low)
	to, toErr := parseIPv4(high)
	switch {
	case fromErr != nil || toErr != nil:
		return netipx.IPRange{}, misspelt(text, "is not an IPv4 range such as 10.0.0.100-10.0.0.199")
	case to.Less(from):
		return netipx.IPRange{}, misspelt(text, "ends before it starts")
	}
	return netipx.IPRangeFrom(from, to), nil
}

// parsePorts reads a port or a range, always in decimal.
func parsePorts(text string) (PortRange, error) {
	low, high, isRange := strings.Cut(strings.Replace(text, ":", "-", 1), "-")
	if !isRange {
		high = low
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(low), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(high), 10, 16)
	switch {
	case firstErr != nil || lastErr != nil || first == 0:
		return PortRange{}, misspelt(text, "is not a port from 1 to 65535 or a range such as 8000-8009")
	case last < first:
		return PortRange{}, misspelt(text, "ends before it starts")
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

// Every forward shares one of these.
var (
	tcpOnly   = []Protocol{TCP}
	udpOnly   = []Protocol{UDP}
	tcpAndUDP = []Protocol{TCP, UDP}
)

// parsePortProtocols reads a protocol that has ports. The default is both.
func parsePortProtocols(text string) ([]Protocol, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "tcp":
		return tcpOnly, nil
	case "udp":
		return udpOnly, nil
	case "both", "":
		return tcpAndUDP, nil
	}
	return nil, misspelt(text, "is not tcp, udp or both")
}

// protocolWords are the protocols that have a name. None stands for all.
var protocolWords = map[string][]Protocol{
	"tcp": tcpOnly, "udp": udpOnly, "both": tcpAndUDP, "icmp": {ICMP, ICMPv6}, "all": nil,
}

// parseProtocols reads "tcp", "udp", "both", "icmp" (of either family), a number, or "all", which gives none.
func parseProtocols(text string) ([]Protocol, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	if protocols, ok := protocolWords[s]; ok {
		return protocols, nil
	}
	if number, err := strconv.ParseUint(s, 10, 8); err == nil && number != 0 {
		return []Protocol{Protocol(number)}, nil
	}
	return nil, misspelt(text, "is not tcp, udp, both, icmp, all or a number from 1 to 255")
}

// keyword returns a reader of the given values' names.
func keyword[T fmt.Stringer](values ...T) func(string) (T, error) {
	return func(text string) (none T, _ error) {
		for _, v := range values {
			if strings.EqualFold(strings.TrimSpace(text), v.String()) {
				return v, nil
			}
		}
		words := formatAll(values)
		return none, misspelt(text, "is not %s or %s", strings.Join(words[:len(words)-1], ", "), words[len(words)-1])
	}
}

// parseAddrPort reads a plain address, with or without a port.
func parseAddrPort(text string, defaultPort uint16) (_ netip.AddrPort, ok bool) {
	s := strings.TrimSpace(text)
	parsed, err := netip.ParseAddrPort(s)
	if err != nil {
		var addr netip.Addr
		addr, err = netip.ParseAddr(s)
		parsed = netip.AddrPortFrom(addr, defaultPort)
	}
	return parsed, err == nil && isPlain(parsed.Addr())
}

// parseResolver reads "ip" or "ip:port".
func parseResolver(text string) (netip.AddrPort, error) {
	resolver, ok := parseAddrPort(text, dnsPort)
	if !ok || !isUnicast(resolver.Addr()) || resolver.Port() == 0 {
		return netip.AddrPort{}, misspelt(text, "is not a resolver such as 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353")
	}
	return resolver, nil
}
