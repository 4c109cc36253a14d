package dhcp

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// advertsSeenBy returns the router advertisements that the host has heard, in words.
// Whatever has no lifetime left has a "-" before it.
func advertsSeenBy(h *Host) (adverts []string) {
	h.T.Helper()
	for _, f := range h.Seen(func(f lab.Frame) bool { return IsICMPv6(f, 134) }) {
		m, err := ndp.ParseMessage(f.Payload)
		Check(h.T, err)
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
				Equal(h.T, "the autonomous flag", o.AutonomousAddressConfiguration, false)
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

func hearsAdvert(h *Host, want string) {
	h.T.Helper()
	Eventually(h.T, "the host hears "+want, func() bool { return slices.Contains(advertsSeenBy(h), want) })
}

// quietHost never solicits an advertisement.
func quietHost(gw *Gateway, mac string) *Host {
	gw.T.Helper()
	h := gw.Host(mac)
	Check(gw.T, h.SetSysctl("net/ipv6/conf/eth0/disable_ipv6", "1"))
	return h
}

func solicitRouters(h *Host, from string) {
	h.T.Helper()
	h.Write6(lab.Packet{
		Protocol: lab.ICMPv6, Payload: []byte{133, 7: 0},
		From: netip.AddrPortFrom(IP(from), 0), To: netip.MustParseAddrPort("[ff02::2]:0"),
	})
}

const plainAdvert = "fe80::1 managed fd77::/64 [fd77::1] [priv]"

func TestAdvertisementsComeInABurstAndWhenSolicited(t *testing.T) {
	gw := Start(t)
	a := quietHost(gw, MacA)
	gw.Apply(Masqueraded)
	Eventually(t, "the burst is over", func() bool { return len(advertsSeenBy(a)) >= 3 })
	Equal(t, "the advertisements", slices.Compact(advertsSeenBy(a)), []string{plainAdvert})

	a.Forget()
	solicitRouters(a, "fe80::c1")
	answer := a.Sees("an answer", func(f lab.Frame) bool { return IsICMPv6(f, 134) })
	Reads(t, "its destination", []any{answer.ToMAC, answer.To.Addr()}, "["+MacA+" fe80::c1]")

	solicitRouters(a, "::")
	a.Sees("an answer to all", func(f lab.Frame) bool { return IsICMPv6(f, 134) && f.To.Addr() == IP("ff02::1") })
	Equal(t, "the answers", advertsSeenBy(a), []string{plainAdvert, plainAdvert})
	solicitRouters(gw.Outside, "fe80::c1")
	gw.Outside.NeverSaw("an advertisement", func(f lab.Frame) bool { return IsICMPv6(f, 134) }, a.At("10.77.0.20").ControlOutward())
}

func TestAdvertisementsFollowTheSpecAndWithdrawWhatGoes(t *testing.T) {
	gw := Start(t, Masqueraded, &pb.Dhcp{Mtu: 1400})
	a := gw.Host(MacA)
	hearsAdvert(a, plainAdvert+" 1400")
	a.Routes6("fd77::/64", true)
	a.Routes6("default via fe80::1", true)
	Reads(t, "the host's MTU", a.Run("cat", "/proc/sys/net/ipv6/conf/eth0/mtu"), "1400\n")
	Equal(t, "the addresses that it made up", a.Addresses6(), nil)

	gw.Apply(Routed)
	hearsAdvert(a, "fe80::1 managed -fd77::/64 -[fd77::1]")
	a.Routes6("fd77::/64", false)
	a.Routes6("2001:db8:77::/64", true)

	gw.Apply(Routed, &pb.Dhcp{PushDefaultRoute: new(false), PushDns: new(false), Enabled: new(false)})
	hearsAdvert(a, "-fe80::1 managed -[2001:db8:77::1] -[priv]")
	a.Routes6("default", false)

	gw.Apply(Masqueraded)
	a.Routes6("default", true)
	gw.Apply()
	gw.Agent.Kill()
	hearsAdvert(a, "-fe80::1 -managed -fd77::/64 -[fd77::1] -[priv]")
	a.Routes6("default", false)
	a.Routes6("fd77::/64", false)
}

func TestNeitherARestartNorARenameWithdrawsAnything(t *testing.T) {
	gw := Start(t)
	a := quietHost(gw, MacA)
	announces := func(change func()) {
		t.Helper()
		change()
		before := len(advertsSeenBy(a))
		Eventually(t, "another advertisement comes", func() bool { return len(advertsSeenBy(a)) > before })
	}
	announces(func() { gw.Apply(Masqueraded) })
	announces(func() {
		gw.Stop()
		gw.Start()
	})
	announces(func() {
		renamed := NewSpec(Masqueraded)
		renamed.Networks[0].Name = "other"
		gw.ApplySpec(renamed)
		solicitRouters(a, "::")
	})
	Equal(t, "the advertisements", slices.Compact(advertsSeenBy(a)), []string{plainAdvert})
}

func TestLongDNSListsDoNotSilenceAdvertisements(t *testing.T) {
	long := &pb.Dhcp{}
	for i := range 20 {
		long.DnsServers = append(long.DnsServers, fmt.Sprint("fd77::53:", i+1))
		long.DnsSearch = append(long.DnsSearch, fmt.Sprintf("team%02d.example", i)) // 16 bytes on the wire
	}
	a := Start(t, Masqueraded, long).Host(MacA)
	hearsAdvert(a, fmt.Sprint("fe80::1 managed fd77::/64 ", long.DnsServers[:15], " ", long.DnsSearch[:15]))
	Equal(t, "the search list by DHCPv6", a.Exchange6(Message6(InformationRequest)).Options.DomainSearchList().Labels, long.DnsSearch)
}
