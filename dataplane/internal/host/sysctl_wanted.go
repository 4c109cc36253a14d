package host

import (
	"slices"
	"strconv"
	"time"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// This file lists the settings that a plan needs, in the order in which they must be written.

// Without it, deleting a subnet's first address takes the others along, the system's too.
var promoteSecondaries = setting{sysctl{Path: "ipv4/conf/all/promote_secondaries"}, "1"}

func ipv4Settings(p *plan.Plan) []setting {
	wanted := []setting{promoteSecondaries}
	want := func(path string, link ruleset.Link, value string) {
		wanted = append(wanted, setting{sysctl{path, link}, value})
	}

	// The table's own timeout objects leak values into one another, so these are global.
	timeout := func(d time.Duration, states ...string) {
		if d == 0 {
			return
		}
		for _, state := range states {
			want("netfilter/nf_conntrack_"+state, 0, strconv.Itoa(int(d/time.Second)))
		}
	}
	timeouts := p.Gateway.NAT().Timeouts
	timeout(timeouts.UDP, "udp_timeout", "udp_timeout_stream")
	timeout(timeouts.ICMP, "icmp_timeout", "icmpv6_timeout")
	timeout(timeouts.TCPEstablished, "tcp_timeout_established")
	timeout(timeouts.TCPTransitory,
		"tcp_timeout_syn_sent", "tcp_timeout_syn_recv", "tcp_timeout_fin_wait", "tcp_timeout_close_wait", "tcp_timeout_last_ack")
	timeout(timeouts.TCPTimeWait, "tcp_timeout_time_wait")

	// These give each flow its bytes and its age.
	want("netfilter/nf_conntrack_acct", 0, "1")
	want("netfilter/nf_conntrack_timestamp", 0, "1")
	if p.Gateway.FlowLog().Translations || p.Policy.Pair.Exists() {
		want("netfilter/nf_conntrack_events", 0, "1") // by default, a flow that opens while nobody listens never reports its end
	}
	if p.Policy.Pair.Exists() {
		want("netfilter/nf_conntrack_tcp_be_liberal", 0, "1") // a flow that comes from the peer has no window
	}

	// Hairpin draws redirects, which use up the ICMP rate limit and silence
	// rejects. They are sent while either "all" or the link's own setting is on.
	want("ipv4/conf/all/send_redirects", 0, "0")
	// The kernel flips this along with forwarding. Listed first, it is restored last.
	want("ipv4/conf/all/accept_redirects", 0, "0")
	want("ipv4/ip_forward", 0, "1")
	if p.Policy.Uplink != 0 {
		want("ipv4/conf/*/forwarding", p.Policy.Uplink, "1")
	}
	for _, n := range p.Policy.Networks {
		if n.Link != 0 {
			want("ipv4/conf/*/send_redirects", n.Link, "0")
			want("ipv4/conf/*/forwarding", n.Link, "1")
		}
	}
	for _, n := range p.Networks {
		if n.LimitsARP {
			// Answer only senders in the subnet. Each gets a neighbour entry, and the table is sized for the subnet.
			want("ipv4/conf/*/arp_ignore", n.On.Index, "2")
		}
	}
	return wanted
}

// A link takes router advertisements if this is 2 or, while forwarding is off, 1.
const acceptRA = "ipv6/conf/*/accept_ra"

// ipv6Settings turns IPv6 forwarding on while a network needs it. It is one global
// switch, and a link whose accept_ra is 1 loses its learnt default route to it.
func (h *Host) ipv6Settings(p *plan.Plan) (wanted []setting) {
	if !slices.ContainsFunc(p.Networks, func(n plan.Network) bool { return n.HasIPv6 }) {
		return nil
	}
	for _, link := range h.machine.Links {
		s := sysctl{acceptRA, link.Index}
		value, _ := readSysctl(h.pathOf(s))
		original, isRecorded := h.ledger.original(s)
		wasANetwork := value == "0" && h.sysctls.inForce[s] == "0"
		switch {
		case link.Loopback || value == "":
		case p.Policy.NetworkOn(link.Index) != nil:
			wanted = append(wanted, setting{s, "0"}) // no host may become the gateway's router
		case value == "1" || value == "2" && isRecorded || wasANetwork && original == "1":
			wanted = append(wanted, setting{s, "2"})
		case h.sysctls.inForce[s] != "0":
			// Its owner reads advertisements in user space, or not at all: there is nothing to restore.
			h.ledger.dropOriginal(s)
		}
	}
	wanted = append(wanted, setting{sysctl{Path: "ipv6/conf/all/forwarding"}, "1"})
	for _, n := range p.Networks {
		if n.HasIPv6 {
			// Without it the gateway tells its neighbours that it is no router, and they drop their default route.
			wanted = append(wanted, setting{sysctl{"ipv6/conf/*/forwarding", n.On.Index}, "1"})
		}
	}
	return wanted
}
