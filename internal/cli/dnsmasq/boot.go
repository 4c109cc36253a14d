package dnsmasq

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// dnsmasq's users tell firmwares apart with tags of their own making. This file finds out
// what those come to, by asking what a request of each firmware would be answered with.

type firmware int

const (
	bios firmware = iota
	uefi
	ipxeOnBIOS
	ipxeOnUEFI
	firmwares
)

func (f firmware) request() map[uint8][]byte {
	request := map[uint8][]byte{optionArch: {0, 0}, optionVendorClass: []byte("PXEClient:Arch:00000:UNDI:002001")}
	if f == uefi || f == ipxeOnUEFI {
		request = map[uint8][]byte{optionArch: {0, 7}, optionVendorClass: []byte("PXEClient:Arch:00007:UNDI:003016")}
	}
	if f == ipxeOnBIOS || f == ipxeOnUEFI {
		maps.Copy(request, map[uint8][]byte{optionUserClass: []byte("iPXE"), optionIPXE: {}})
	}
	return request
}

// boots is what one host loads with each firmware.
type boots struct {
	at     place // zero if it loads nothing
	files  [firmwares]string
	server string // empty for the gateway
}

// bootLine is what one firmware is told.
type bootLine struct {
	*rule
	file, server string
}

func (s *site) bootsFor(c client) (b boots) {
	usualName := s.dhcp.parsed[s.dhcp.bootFor(c)].bytes
	for f := range firmwares {
		c.request = f.request()
		line := s.bootLineFor(c)
		if line.rule == nil {
			continue
		}
		b.files[f] = line.file
		if b.at == (place{}) {
			b.at = line.at
			b.server = line.server
		}
		if !line.used && line.server != b.server && !strings.Contains(line.file, "://") {
			s.report(line.at, changed, "dhcp.boot has one server, which is that of %s", b.at)
		}
		if !line.used && line.name == "dhcp-boot" && !bytes.Equal(s.dhcp.parsed[line.rule].bytes, usualName) {
			s.report(line.at, changed, "the server's name is not carried over: option 66 in dhcp.options is the same for every firmware")
		}
		if !line.used && f == ipxeOnUEFI && b.needsIPXEFile() && line.file != b.files[ipxeOnBIOS] {
			s.report(line.at, changed, "dhcp.boot has one ipxe_file, which is the one for a BIOS")
		}
		line.used = true
	}
	return b
}

// bootLineFor goes by dhcp-boot, and else by the options that stand for its fields.
func (s *site) bootLineFor(c client) (line bootLine) {
	if r := s.dhcp.bootFor(c); r != nil {
		texts := textsOf(r.value) // the file, the server's name, and its address
		line = bootLine{r, texts[0], nth(texts, 2)}
	} else {
		line = s.bootOptionsFor(c)
	}
	if addr := s.lines.names.addressesOf(line.server)[0]; addr.IsValid() {
		line.server = addr.String()
	}
	if line.server == c.network.address.String() || line.server == netip.IPv4Unspecified().String() {
		line.server = ""
	}
	return line
}

func (s *site) bootOptionsFor(c client) (line bootLine) {
	for _, r := range s.dhcp.optionsFor(c) {
		switch o := s.dhcp.parsed[r]; o.optionID {
		case optionID{code: optionBootFile}:
			line.rule = r
			line.file = string(o.bytes)
		case optionID{code: optionBootServer}:
			line.rule = cmp.Or(line.rule, r)
			line.server = nth(o.texts, 0)
			r.used = true
		}
	}
	return line
}

func (b boots) needsUEFIFile() bool { return b.files[uefi] != b.files[bios] }

func (b boots) needsIPXEFile() bool {
	return b.files[ipxeOnBIOS] != b.files[bios] || b.files[ipxeOnUEFI] != b.files[uefi]
}

// checkWithheld reports a firmware that dnsmasq gives no file, since an empty field of a boot means another's.
func (s *site) checkWithheld(b, inherited boots) {
	fallbacks := [firmwares][]firmware{bios: {bios}, uefi: {uefi, bios}, ipxeOnBIOS: {ipxeOnBIOS, bios}, ipxeOnUEFI: {ipxeOnUEFI, uefi, bios}}
	for f, others := range fallbacks {
		if b.files[f] == "" && slices.ContainsFunc(others, func(other firmware) bool { return b.files[other]+inherited.files[other] != "" }) {
			s.report(b.at, changed, "a firmware that dnsmasq gives no file now gets another's; see uefi_file and ipxe_file in dhcp.boot")
			return
		}
	}
}

// message also sets the fields that would otherwise be inherited.
func (b boots) message(inherited boots, n *network) *pb.Boot {
	boot := &pb.Boot{Server: b.server, File: b.files[bios]}
	if b.server == "" && inherited.server != "" {
		boot.Server = n.address.String()
	}
	if b.needsUEFIFile() || inherited.needsUEFIFile() {
		boot.UefiFile = b.files[uefi]
	}
	if b.needsIPXEFile() || inherited.needsIPXEFile() {
		boot.IpxeFile = cmp.Or(b.files[ipxeOnBIOS], b.files[ipxeOnUEFI])
	}
	return boot
}
