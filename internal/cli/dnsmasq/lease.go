package dnsmasq

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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
	expiry   int64
	clientID string
}

const (
	never     = math.MaxInt64 // the file has 0
	neverAsks = "a host with an infinite lease never asks again, so after the switch renew its lease by hand, or restart it"
)

func (im *importer) readLease(at place, fields []string) {
	if len(fields) < 4 || len(fields) > 5 {
		im.report(at, skipped, "a lease has an expiry, a MAC, an address, a name and a client id, but this has %d fields", len(fields))
		return
	}
	expiry, _ := strconv.ParseInt(fields[0], 10, 64)
	l := lease{host: host{at: at}, expiry: cmp.Or(expiry, never)}
	if fields[3] != "*" {
		l.name = fields[3]
	}
	if len(fields) == 5 {
		l.clientID = strings.ToLower(fields[4])
	}

	addr, err := parseAddress(fields[2])
	l.setAddress(addr)
	if addr.Is4() {
		l.mac, err = parseMAC(fields[1])
	}
	switch {
	case err != nil:
		im.report(at, skipped, "%v", err)
	case addr.Is6() && strings.HasPrefix(fields[1], "T"):
		im.report(at, skipped, "%s is a temporary address", addr)
	case l.expiry < im.Now.Unix():
		im.report(at, skipped, "the lease ended at %s", time.Unix(l.expiry, 0).UTC().Format(time.RFC3339))
	default:
		im.lines.leases = append(im.lines.leases, l)
	}
}

// addLeaseHolders makes hosts of the leases. The one that lasts longest comes first, and so wins a conflict.
func (im *importer) addLeaseHolders() {
	slices.SortStableFunc(im.lines.leases, func(a, b lease) int { return cmp.Compare(b.expiry, a.expiry) })
	hasIPv4 := map[spec.MAC]bool{}
	owners := duidOwners{}
	for _, l := range im.lines.leases {
		if l.v4.IsValid() {
			im.addHolder(l)
			hasIPv4[l.mac] = true
			owners.learnFrom(l)
		}
	}

	for _, l := range im.lines.leases {
		if !l.v6.IsValid() {
			continue
		}
		l.mac = owners.macOf(l.clientID)
		if l.mac.IsZero() {
			im.report(l.at, skipped, "neither its DUID nor an IPv4 lease tells which MAC has %s", l.v6)
			continue
		}
		if !hasIPv4[l.mac] {
			im.report(l.at, changed, "the MAC %s is taken from the DUID, and may be that of another of the host's links", l.mac)
		}
		im.addHolder(l)
	}
}

func (im *importer) addHolder(l lease) {
	if e := im.entryFor(l.mac, l.address()); e != nil && e.ignore {
		im.report(l.at, skipped, "dnsmasq ignores %s by %s", l.mac, e.at)
		return
	}
	if l.expiry == never {
		im.report(l.at, warning, neverAsks)
	}
	im.hosts = append(im.hosts, &l.host)
}

// duidOwners has the MAC behind each DUID that an IPv4 lease shows. It is zero
// if several MACs share the DUID, as VMs cloned from one image do.
type duidOwners map[string]spec.MAC

func (owners duidOwners) learnFrom(ipv4 lease) {
	match := idWithDUID.FindStringSubmatch(ipv4.clientID)
	if match == nil {
		return
	}
	duid := match[1]
	if owner, known := owners[duid]; known && owner != ipv4.mac {
		owners[duid] = spec.MAC{}
	} else {
		owners[duid] = ipv4.mac
	}
}

// macOf falls back on the MAC within the DUID. It returns zero if it cannot tell.
func (owners duidOwners) macOf(duid string) spec.MAC {
	if owner, known := owners[duid]; known {
		return owner
	}
	match := duidWithMAC.FindStringSubmatch(duid)
	if match == nil {
		return spec.MAC{}
	}
	mac, _ := spec.ParseMAC(match[1])
	return mac
}
