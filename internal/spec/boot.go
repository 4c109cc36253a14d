package spec

import (
	"cmp"
	"net/netip"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxBootFile is what a DHCP message's file field holds, besides the zero that ends it.
const maxBootFile = 127

// Boot is what hosts load when they boot from the network. Any part may be unset.
type Boot struct {
	Server                   netip.Addr
	File, UEFIFile, IPXEFile string
}

// Or fills in what b leaves unset.
func (b Boot) Or(other Boot) Boot {
	return Boot{
		Server:   cmp.Or(b.Server, other.Server),
		File:     cmp.Or(b.File, other.File),
		UEFIFile: cmp.Or(b.UEFIFile, other.UEFIFile),
		IPXEFile: cmp.Or(b.IPXEFile, other.IPXEFile),
	}
}

func (p *parser) boot(at place, src *pb.Boot) Boot {
	return Boot{
		Server:   optional(p, at.dot("server"), src.GetServer(), parseIPv4),
		File:     optional(p, at.dot("file"), src.GetFile(), parseBootFile),
		UEFIFile: optional(p, at.dot("uefi_file"), src.GetUefiFile(), parseBootFile),
		IPXEFile: optional(p, at.dot("ipxe_file"), src.GetIpxeFile(), parseBootFile),
	}
}

// networkBoot has one form for each meaning: it is zero if it says no more than the default, and otherwise has a server.
func (p *parser) networkBoot(at place, src *pb.Boot, n *Network) Boot {
	usual := Boot{Server: n.Address}
	if boot := p.boot(at, src).Or(usual); boot != usual {
		return boot
	}
	return Boot{}
}

func parseBootFile(text string) (string, error) {
	file, err := parseText(text)
	if len(file) > maxBootFile {
		return "", misspelt(text, "is longer than the %d bytes that a boot file's name can have", maxBootFile)
	}
	return file, err
}

func (b Boot) canonical() *pb.Boot {
	if b == (Boot{}) {
		return nil
	}
	return &pb.Boot{Server: formatAddr(b.Server), File: b.File, UefiFile: b.UEFIFile, IpxeFile: b.IPXEFile}
}
