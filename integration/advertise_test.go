package integration

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// adverts returns the router advertisements that the host has heard, in words.
// Whatever has no lifetime left has a "-" before it.
func (h *host) adverts() (adverts []string) {
	h.t.Helper()
	for _, f := range h.seen(func(f lab.Frame) bool { return isICMPv6(f, 134) }) {
		m, err := ndp.ParseMessage(f.Payload)
		check(h.t, err)
		ra := m.(*ndp.RouterAdvertisement)
		var words []string
		say := func(alive bool, what any) {
			words = append(words, fmt.Sprint(map[bool]string{false: "-"}[alive], what))
		}
		say(ra.RouterLifetime > 0, f.From.Addr())
		say(ra.ManagedConfiguration, "managed")
		for _, option := range ra.Options {
			switch o := option.(type) {
			case *ndp.PrefixInformation:
				say(o.ValidLifetime > 0 && o.OnLink, netip.PrefixFrom(o.Prefix, int(o.PrefixLength)))
				equal(h.t, "the autonomous flag", o.AutonomousAddressConfiguration, false)
			case *ndp.RecursiveDNSServer:
				say(o.Lifetime > 0, o.Servers)
			case *ndp.DNSSearchList:
				say(o.Lifetime > 0, o.DomainNames)
			case *ndp.MTU:
				say(true, o.MTU)
			}
		}
		adverts = append(adverts, strings.Join(words, " "))
	}
	return adverts
}

func (h *host) hearsAdvert(want string) {
	h.t.Helper()
	eventually(h.t, "the host hears "+want, func() bool { return slices.Contains(h.adverts(), want) })
}

// quietHost never solicits an advertisement.
func (gw *gateway) quietHost(mac string) *host {
	gw.t.Helper()
	h := gw.host(mac)
	check(gw.t, h.SetSysctl("net/ipv6/conf/eth0/disable_ipv6", "1"))
	return h
}

func (h *host) solicitRouters(from string) {
	h.t.Helper()
	h.write6(lab.Packet{
		Protocol: lab.ICMPv6, Payload: []byte{133, 7: 0},
		From: netip.AddrPortFrom(ip(from), 0), To: netip.MustParseAddrPort("[ff02::2]:0"),
	})
}

const plainAdvert = "fe80::1 managed fd77::/64 [fd77::1] [priv]"

func TestAdvertisementsComeInABurstAndWhenSolicited(t *testing.T) {
	gw := start(t)
	a := gw.quietHost(macA)
	gw.apply(masqueraded)
	eventually(t, "the burst is over", func() bool { return len(a.adverts()) >= 3 })
	equal(t, "the advertisements", slices.Compact(a.adverts()), []string{plainAdvert})

	a.forget()
	a.solicitRouters("fe80::c1")
	answer := a.sees("an answer", func(f lab.Frame) bool { return isICMPv6(f, 134) })
	reads(t, "its destination", []any{answer.ToMAC, answer.To.Addr()}, "["+macA+" fe80::c1]")

	a.solicitRouters("::")
	a.sees("an answer to all", func(f lab.Frame) bool { return isICMPv6(f, 134) && f.To.Addr() == ip("ff02::1") })
	equal(t, "the answers", a.adverts(), []string{plainAdvert, plainAdvert})
	gw.outside.solicitRouters("fe80::c1")
	gw.outside.neverSaw("an advertisement", func(f lab.Frame) bool { return isICMPv6(f, 134) }, a.at("10.77.0.20").controlOutward())
}

func TestAdvertisementsFollowTheSpecAndWithdrawWhatGoes(t *testing.T) {
	gw := start(t, masqueraded, &pb.Dhcp{Mtu: 1400})
	a := gw.host(macA)
	a.hearsAdvert(plainAdvert + " 1400")
	a.routes6("fd77::/64", true)
	a.routes6("default via fe80::1", true)
	reads(t, "the host's MTU", a.run("cat", "/proc/sys/net/ipv6/conf/eth0/mtu"), "1400\n")
	equal(t, "the addresses that it made up", a.addresses6(), nil)

	gw.apply(routed)
	a.hearsAdvert("fe80::1 managed -fd77::/64 -[fd77::1]")
	a.routes6("fd77::/64", false)
	a.routes6("2001:db8:77::/64", true)

	gw.apply(routed, &pb.Dhcp{PushDefaultRoute: new(false), PushDns: new(false), Enabled: new(false)})
	a.hearsAdvert("-fe80::1 managed -[2001:db8:77::1] -[priv]")
	a.routes6("default", false)

	gw.apply(masqueraded)
	a.routes6("default", true)
	gw.apply()
	gw.agent.kill()
	a.hearsAdvert("-fe80::1 -managed -fd77::/64 -[fd77::1] -[priv]")
	a.routes6("default", false)
	a.routes6("fd77::/64", false)
}

func TestNeitherARestartNorARenameWithdrawsAnything(t *testing.T) {
	gw := start(t)
	a := gw.quietHost(macA)
	announces := func(change func()) {
		t.Helper()
		change()
		before := len(a.adverts())
		eventually(t, "another advertisement comes", func() bool { return len(a.adverts()) > before })
	}
	announces(func() { gw.apply(masqueraded) })
	announces(func() { gw.stop(); gw.start() })
	announces(func() {
		renamed := newSpec(masqueraded)
		renamed.Networks[0].Name = "other"
		_, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: renamed})
		check(t, err)
		a.solicitRouters("::")
	})
	equal(t, "the advertisements", slices.Compact(a.adverts()), []string{plainAdvert})
}

func TestLongDNSListsDoNotSilenceAdvertisements(t *testing.T) {
	long := &pb.Dhcp{}
	for i := range 20 {
		long.DnsServers = append(long.DnsServers, fmt.Sprint("fd77::53:", i+1))
		long.DnsSearch = append(long.DnsSearch, fmt.Sprintf("team%02d.example", i)) // 16 bytes on the wire
	}
	a := start(t, masqueraded, long).host(macA)
	a.hearsAdvert(fmt.Sprint("fe80::1 managed fd77::/64 ", long.DnsServers[:15], " ", long.DnsSearch[:15]))
	equal(t, "the search list by DHCPv6", a.exchange6(message6(informAbout)).Options.DomainSearchList().Labels, long.DnsSearch)
}
