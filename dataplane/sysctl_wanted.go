package dataplane

import (
	"slices"
	"strconv"
	"time"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Without it, deleting a subnet's first address takes the others along, the system's too.
var promoteSecondaries = setting{sysctl{Path: "ipv4/conf/all/promote_secondaries"}, "1"}

// wantedSettings come in the order in which they must be written.
func wantedSettings(p *ruleset.Policy, timeouts spec.Timeouts) []setting {
	wanted := []setting{promoteSecondaries}
	want := func(path string, link ruleset.Link, value string) {
		wanted = append(wanted, setting{sysctl{path, link}, value})
	}
	// The table's own timeout objects leak values into one another, so these are global.
	timeout := func(d time.Duration, states ...string) {
		for _, state := range states {
			if d != 0 {
				want("netfilter/nf_conntrack_"+state, 0, strconv.Itoa(int(d/time.Second)))
			}
		}
	}
	timeout(timeouts.UDP, "udp_timeout", "udp_timeout_stream")
	timeout(timeouts.ICMP, "icmp_timeout", "icmpv6_timeout")
	timeout(timeouts.TCPEstablished, "tcp_timeout_established")
	timeout(timeouts.TCPTransitory,
		"tcp_timeout_syn_sent", "tcp_timeout_syn_recv", "tcp_timeout_fin_wait", "tcp_timeout_close_wait", "tcp_timeout_last_ack")
	timeout(timeouts.TCPTimeWait, "tcp_timeout_time_wait")

	// Hairpin draws redirects, which use up the ICMP rate limit and silence
	// rejects. They are sent while either "all" or the link's own setting is on.
	want("ipv4/conf/all/send_redirects", 0, "0")
	// The kernel flips this along with forwarding. Listed first, it is restored last.
	want("ipv4/conf/all/accept_redirects", 0, "0")
	want("ipv4/ip_forward", 0, "1")
	if p.Uplink != 0 {
		want("ipv4/conf/*/forwarding", p.Uplink, "1")
	}
	for _, n := range p.Networks {
		if n.Link != 0 {
			want("ipv4/conf/*/send_redirects", n.Link, "0")
			want("ipv4/conf/*/forwarding", n.Link, "1")
		}
	}
	return wanted
}

const acceptRA = "ipv6/conf/*/accept_ra"

// ipv6Settings turns IPv6 forwarding on while a network needs it. It is one global
// switch, and a link whose accept_ra is 1 loses its learnt default route to it.
func (p *pass) ipv6Settings(report *Report) (wanted []setting) {
	if !slices.ContainsFunc(report.Networks, func(n NetworkReport) bool { return n.IPv6 }) {
		return nil
	}
	for _, link := range p.machine.links {
		s := sysctl{acceptRA, link.Index}
		switch value, _ := s.read(p.machine); {
		case link.loopback || value == "":
		case slices.ContainsFunc(report.Networks, func(n NetworkReport) bool { return n.Link.Index == link.Index }):
			wanted = append(wanted, setting{s, "0"}) // no host may become the gateway's router
		case value == "1" || value == "2" && hasSysctl(p.ledger.Originals, s):
			wanted = append(wanted, setting{s, "2"})
		case !slices.Contains(p.settings, setting{s, "0"}):
			// Its owner reads advertisements in user space, or not at all: there is nothing to restore.
			p.ledger.Originals = slices.DeleteFunc(p.ledger.Originals, func(o setting) bool { return o.sysctl == s })
		}
	}
	wanted = append(wanted, setting{sysctl{Path: "ipv6/conf/all/forwarding"}, "1"})
	for _, n := range report.Networks {
		if n.IPv6 {
			// Without it the gateway tells its neighbours that it is no router, and they drop their default route.
			wanted = append(wanted, setting{sysctl{"ipv6/conf/*/forwarding", n.Link.Index}, "1"})
		}
	}
	return wanted
}
