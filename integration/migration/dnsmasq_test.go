package migration

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// This file runs dnsmasq, and puts its replies and the agent's in a form in which they can be compared.

// site is the files of a machine that runs dnsmasq, by path.
type site map[string]string

func (s site) String() (text string) {
	for _, path := range slices.Sorted(maps.Keys(s)) {
		text += fmt.Sprintf("--- %s\n%s", path, s[path])
	}
	return text
}

// install puts the files in the sandbox's own /etc, where dnsmasq insists on finding some of them. So no two tests can run at once.
func (s site) install(t *testing.T) {
	Check(t, os.RemoveAll("/etc/site"))
	for path, text := range s {
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Check(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

// startDnsmasq serves the installed site until the function that it returns is called.
func startDnsmasq(gw *Gateway) (stop func()) {
	dnsmasq := Spawn(gw.T, gw.Lab.Gateway, exec.Command("dnsmasq", "--no-daemon", "--conf-file=/etc/dnsmasq.conf",
		"--interface=lan0", "--no-ping", "--leasefile-ro"))
	dnsmasq.Prints("read /etc/hosts")
	return func() {
		dnsmasq.Kill()
		dnsmasq.HideOutput()
	}
}

// answerTo takes a type and a name, and leaves out of the answer its order and its TTLs.
func answerTo(h *Host, server netip.Addr, question string) string {
	kind, name, _ := strings.Cut(question, " ")
	reply := h.Ask(UDP, server, name, dns.StringToType[kind])
	var records []string
	for _, record := range reply.Answer {
		record.Header().Ttl = 0
		records = append(records, record.String())
	}
	slices.Sort(records)
	return fmt.Sprint(question, ": ", dns.RcodeToString[reply.Rcode], records)
}

// unlikeDnsmasqs are the options that the manual lists as different, and those that only answer the request.
var unlikeDnsmasqs = []dhcpv4.OptionCode{
	dhcpv4.OptionBroadcastAddress, dhcpv4.OptionRenewTimeValue, dhcpv4.OptionRebindingTimeValue, dhcpv4.OptionFQDN, dhcpv4.OptionDHCPMessageType,
}

// settingsIn returns what a reply tells a host, as far as dnsmasq's reply has such a thing.
func settingsIn(reply, ofDnsmasq *dhcpv4.DHCPv4) map[string]string {
	settings := map[string]string{"boot file": cmp.Or(reply.BootFileName, reply.BootFileNameOption())}
	if settings["boot file"] != "" {
		settings["boot server"] = reply.ServerIPAddr.String()
	}
	for code := range ofDnsmasq.Options {
		value := reply.Options[code]
		switch {
		case slices.ContainsFunc(unlikeDnsmasqs, func(o dhcpv4.OptionCode) bool { return o.Code() == code }), code == dhcpv4.OptionBootfileName.Code():
		case code == dhcpv4.OptionDNSDomainSearchList.Code() && value != nil: // dnsmasq compresses it
			settings["search"] = fmt.Sprint(reply.DomainSearch().Labels)
		case code == dhcpv4.OptionClasslessStaticRoute.Code():
			routes := strings.Split(dhcpv4.Routes(reply.ClasslessStaticRoute()).String(), "; ")
			settings["routes"] = fmt.Sprint(slices.Sorted(slices.Values(routes)))
		case code == dhcpv4.OptionTFTPServerName.Code(): // dnsmasq ends it with a zero
			settings["TFTP server"], _, _ = strings.Cut(string(value), "\x00")
		default:
			settings[fmt.Sprint("option ", code)] = fmt.Sprintf("%q", value)
		}
	}
	return settings
}
