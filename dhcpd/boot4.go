package dhcpd

import (
	"bytes"
	"cmp"
	"net/netip"
	"regexp"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/internal/spec"
)

// optionIPXE holds iPXE's own options. Unlike its user class, no script changes that it is sent.
const optionIPXE = dhcpv4.GenericOptionCode(175)

// ipxeItself matches the names of iPXE's builds, such as undionly.kpxe, ipxe.efi and snponly.efi.
var ipxeItself = regexp.MustCompile(`(?i)(^|/)(ipxe|undionly|snponly|snp)\b[^/]*\.(k*pxe|efi|lkrn|0)$|\.k+pxe$`)

// bootFile is what one client is to load. Either part may be unset.
type bootFile struct {
	server netip.Addr
	name   string
}

func (req *request4) bootFile(boot spec.Boot, gateway netip.Addr) bootFile {
	if boot == (spec.Boot{}) {
		return bootFile{}
	}
	name := boot.File
	if slices.ContainsFunc(req.ClientArch(), isUEFI) {
		name = cmp.Or(boot.UEFIFile, name)
	}
	switch {
	case !req.isIPXE():
	case boot.IPXEFile != "":
		name = boot.IPXEFile
	case ipxeItself.MatchString(name):
		name = "" // it would load itself for ever
	}
	return bootFile{cmp.Or(boot.Server, gateway), name}
}

func (req *request4) isIPXE() bool {
	return req.Options.Has(optionIPXE) || bytes.Contains(req.Options.Get(dhcpv4.OptionUserClassInformation), []byte("iPXE"))
}

// isUEFI goes by IANA's list of processor architecture types, in which only these are not.
func isUEFI(arch iana.Arch) bool {
	switch arch {
	case 0, 1, 3, 4, 5, 20: // PC BIOS, and its contemporaries
	case 12, 13, 14: // PowerPC
	case 21, 22, 23, 24: // U-Boot
	case 31, 32: // s390
	case 41: // Raspberry Pi
	default:
		return true
	}
	return false
}
