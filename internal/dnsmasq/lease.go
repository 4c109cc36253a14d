package dnsmasq

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

var (
	// duidWithMAC is a DUID-LLT or a DUID-LL of Ethernet (RFC 8415, section 11).
	duidWithMAC = regexp.MustCompile(`^(?:00:01:00:01(?::..){4}|00:03:00:01):((?:..:){5}..)$`)
	// idWithDUID is a DHCPv4 client id that holds an IAID and a DUID (RFC 4361).
	idWithDUID = regexp.MustCompile(`^ff(?::..){4}:(.+)$`)
)

// lease is a line of the lease file: expiry, MAC, address, name and client id.
// For IPv6 an IAID stands in place of the MAC, and the client id is a DUID.
type lease struct {
	host
	expiry   uint64
	clientID string
}

func (im *importer) readLease(line int, fields []string) {
	if len(fields) < 4 || len(fields) > 5 {
		im.skip(line, "a lease has an expiry, a MAC, an address, a name and a client id, but this has %d fields", len(fields))
		return
	}
	expiry, _ := strconv.ParseUint(fields[0], 10, 64)
	l := lease{host: host{line: line}, expiry: cmp.Or(expiry, math.MaxUint64)} // 0 is never
	if fields[3] != "*" {
		l.name = fields[3]
	}
	if len(fields) == 5 {
		l.clientID = strings.ToLower(fields[4])
	}

	addr, err := parseAddress(fields[2])
	if l.setAddress(addr); addr.Is4() {
		l.mac, err = parseMAC(fields[1])
	}
	switch {
	case err != nil:
		im.skip(line, "%v", err)
	case addr.Is6() && strings.HasPrefix(fields[1], "T"):
		im.skip(line, "%s is a temporary address", addr)
	default:
		im.leases = append(im.leases, l)
	}
}

// identifyLeases makes hosts of the leases. The one that lasts longest comes first, and so wins a conflict.
func (im *importer) identifyLeases() {
	slices.SortStableFunc(im.leases, func(a, b lease) int { return cmp.Compare(b.expiry, a.expiry) })
	seen, byDUID := map[spec.MAC]bool{}, map[string][]spec.MAC{}
	for _, l := range im.leases {
		if !l.v4.IsValid() {
			continue
		}
		im.hosts, seen[l.mac] = append(im.hosts, &l.host), true
		if id := idWithDUID.FindStringSubmatch(l.clientID); id != nil && !slices.Contains(byDUID[id[1]], l.mac) {
			byDUID[id[1]] = append(byDUID[id[1]], l.mac)
		}
	}

	for _, l := range im.leases {
		if !l.v6.IsValid() {
			continue
		}
		if macs := byDUID[l.clientID]; len(macs) == 1 {
			l.mac = macs[0]
		} else if duid := duidWithMAC.FindStringSubmatch(l.clientID); duid != nil && len(macs) == 0 {
			l.mac, _ = spec.ParseMAC(duid[1])
		}
		if l.mac.IsZero() {
			im.skip(l.line, "neither its DUID nor an IPv4 lease tells which MAC has %s", l.v6)
			continue
		}
		if !seen[l.mac] {
			im.note(l.line, "the MAC %s is taken from the DUID, and may be that of another of the host's links", l.mac)
		}
		im.hosts = append(im.hosts, &l.host)
	}
}
