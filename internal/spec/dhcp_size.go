package spec

const (
	// maxOptionBytes keeps a reply within one 1,500-byte packet.
	maxOptionBytes = 1200
	// otherOptionBytes is set aside for the timers, the mask, the client's id and so on.
	otherOptionBytes = 160
)

// checkReplySize refuses settings that no reply can hold. own is a reservation's, or nil.
func (p *parser) checkReplySize(at place, d *DHCP, domain string, own *Overrides) {
	if size := optionBytes(d, domain, own); size > maxOptionBytes {
		p.refuse(at, "dns_servers, dns_search, routes and the other options bring a DHCP reply to %d bytes of options, and only %d fit", size, maxOptionBytes)
	}
}

// optionBytes returns an upper bound on the size of a reply's options, in either family.
func optionBytes(d *DHCP, domain string, own *Overrides) int {
	search := 0
	for _, name := range d.DNSSearch {
		search += len(name) + 2
	}
	routes := 5 // the default route goes in the same option
	for _, r := range d.Routes {
		routes += 1 + (r.Destination.Bits()+7)/8 + 4
	}
	servers := 0
	for _, addr := range d.DNSServers {
		servers += addr.BitLen() / 8
	}
	timeServers := 0
	for _, addr := range d.NTPServers {
		timeServers += addr.BitLen() / 8
		if addr.Is6() {
			timeServers += 24 // it is sent twice, and once in an option of its own
		}
	}
	boot := d.BootFor(own)
	payloads := []int{servers, search, routes, len(domain), timeServers, max(len(boot.File), len(boot.UEFIFile), len(boot.IPXEFile))}
	if d.PushHostname {
		payloads = append(payloads, maxNameLength)
	}
	for _, value := range d.OptionsFor(own) {
		payloads = append(payloads, len(value))
	}

	size := otherOptionBytes
	for _, payload := range payloads {
		// A long option is split (RFC 3396), and each part has its own code and length.
		size += payload + 2*((payload+254)/255)
	}
	return size
}
