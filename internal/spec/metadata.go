package spec

import (
	"net/netip"
	"slices"
)

// A cloud's metadata service gives the gateway's credentials to whoever calls from the gateway's address, as a masqueraded host does.

// LinkLocal holds most clouds' metadata service.
var LinkLocal = netip.MustParsePrefix("169.254.0.0/16")

// MetadataServices are the metadata services outside LinkLocal. Only their MetadataPort is closed:
// resolvers and clocks that hosts need may be on the same address, or next to it.
var MetadataServices = []netip.Prefix{
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba
	netip.MustParsePrefix("fd00:42::42/128"),    // Scaleway
	netip.MustParsePrefix("fd00:ec2::254/128"),  // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),   // Google
}

// MetadataPort is the TCP port of the MetadataServices.
const MetadataPort = 80

// namingMetadata returns the blocks that lie inside LinkLocal, or are one of the MetadataServices.
func namingMetadata(blocks []netip.Prefix) Ranges {
	var naming []netip.Prefix
	for _, block := range blocks {
		inLinkLocal := block.Bits() >= LinkLocal.Bits() && LinkLocal.Contains(block.Addr())
		if inLinkLocal || slices.Contains(MetadataServices, block) {
			naming = append(naming, block)
		}
	}
	return RangesOf(naming...)
}
