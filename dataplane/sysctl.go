package dataplane

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// sysctl is a kernel setting under /proc/sys/net. For a link's own, a "*" in
// the path stands for the link's name, which may change.
type sysctl struct {
	Path string       `json:"path"`
	Link ruleset.Link `json:"link,omitempty"`
}

type setting struct {
	sysctl
	Value string `json:"value"`
}

func (s sysctl) name(m *machine) string {
	return "net/" + strings.Replace(s.Path, "*", m.link(s.Link).Name, 1)
}

func (s sysctl) read(m *machine) (string, error) {
	value, err := os.ReadFile("/proc/sys/" + s.name(m))
	return strings.TrimSpace(string(value)), err
}

// put makes the setting hold, and reports whether it had to write.
func (s setting) put(m *machine) (wrote bool, err error) {
	if value, err := s.read(m); err != nil || value == s.Value {
		return false, err
	}
	if err := os.WriteFile("/proc/sys/"+s.name(m), []byte(s.Value), 0); err != nil {
		return false, err
	}
	if value, err := s.read(m); err != nil || value != s.Value {
		return false, errors.Join(fmt.Errorf("%s reads back as %q, not %q", s.name(m), value, s.Value), err)
	}
	return true, nil
}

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

func (p *pass) syncSettings(wanted []setting) error {
	errs := []error{p.restoreSettings(wanted)}
	var inForce []setting
	for _, s := range wanted {
		// Read only now, because writing one setting can change those that follow.
		if !hasSysctl(p.ledger.Originals, s.sysctl) {
			if original, err := s.read(p.machine); err == nil {
				p.ledger.Originals = append(p.ledger.Originals, setting{s.sysctl, original})
				if original != s.Value {
					p.ledger.save()
				}
			}
		}
		wrote, err := s.put(p.machine)
		if wrote && (slices.Contains(p.settings, s) || p.resumed && hasSysctl(p.settings, s.sysctl)) {
			p.drift = append(p.drift, "sysctl "+s.name(p.machine))
		}
		if err == nil {
			inForce = append(inForce, s)
		}
		errs = append(errs, unlessLinkLeft(s.sysctl, err))
	}
	p.settings = inForce
	return errors.Join(errs...)
}

// restoreSettings gives their original values back to all settings but the wanted ones.
func (p *pass) restoreSettings(wanted []setting) error {
	var errs []error
	for i, original := range slices.Backward(slices.Clone(p.ledger.Originals)) {
		if hasSysctl(wanted, original.sysctl) {
			continue
		}
		_, err := original.put(p.machine)
		if err = unlessLinkLeft(original.sysctl, err); err == nil {
			p.ledger.Originals = slices.Delete(p.ledger.Originals, i, i+1)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// A link that leaves or is renamed takes its settings along, and its event brings another pass.
func unlessLinkLeft(s sysctl, err error) error {
	if s.Link != 0 && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func hasSysctl(settings []setting, s sysctl) bool {
	return slices.ContainsFunc(settings, func(other setting) bool { return other.sysctl == s })
}

func (d *Dataplane) settingsTouched() bool {
	return slices.ContainsFunc(d.settings, func(s setting) bool {
		if s.Path == acceptRA && s.Link != d.flowsJudgedBy.Uplink {
			return false // there may be hundreds of links; any pass mends theirs
		}
		value, err := s.read(d.machine)
		return err != nil || value != s.Value
	})
}
