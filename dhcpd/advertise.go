package dhcpd

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// Within the bounds of RFC 4861, section 6.2.
const (
	advertMinGap, advertMaxGap = time.Minute, 3 * time.Minute
	advertBurst                = 3 // after a change, in case one is lost
	advertBurstGap             = 3 * time.Second

	// The longest that a router may claim: hosts stay connected while the agent is down.
	advertLifetime = 9000 * time.Second
	prefixLifetime = 24 * time.Hour
)

// advert is what router advertisements tell a network's hosts.
type advert struct {
	prefixes []netip.Prefix
	router   bool
	servers  []netip.Addr
	search   []string
	mtu      uint16
}

func advertOf(n *spec.Network) advert {
	a := advert{prefixes: []netip.Prefix{n.IPv6.Prefix}, router: n.DHCP.PushDefaultRoute, mtu: n.DHCP.MTU}
	if n.DHCP.PushDNS {
		a.servers = fitting(slices.DeleteFunc(slices.Clone(n.DHCP.DNSServers), netip.Addr.Is4), func(netip.Addr) int { return 16 })
		a.search = fitting(n.DHCP.DNSSearch, func(domain string) int { return len(domain) + 2 })
	}
	return a
}

// fitting returns the start of a list, as much as package ndp can put in one option. DHCPv6 carries all of it.
func fitting[T any](list []T, size func(T) int) []T {
	room := 240
	for i, item := range list {
		if room -= size(item); room < 0 {
			return list[:i]
		}
	}
	return list
}

func (a advert) equal(b advert) bool {
	return slices.Equal(a.prefixes, b.prefixes) && a.router == b.router && a.mtu == b.mtu &&
		slices.Equal(a.servers, b.servers) && slices.Equal(a.search, b.search)
}

// without returns the lists of a, less what next has too.
func (a advert) without(next advert) advert {
	return advert{prefixes: less(a.prefixes, next.prefixes), servers: less(a.servers, next.servers), search: less(a.search, next.search)}
}

func less[T comparable](these, those []T) []T {
	return slices.DeleteFunc(slices.Clone(these), func(item T) bool { return slices.Contains(those, item) })
}

// options renders the lists, to keep or, with no lifetime, to drop.
func (a advert) options(keep bool) (options []ndp.Option) {
	var forPrefix, forDNS time.Duration
	if keep {
		forPrefix, forDNS = prefixLifetime, advertLifetime
	}
	for _, p := range a.prefixes {
		// Not autonomous: addresses come from DHCPv6, where they can be reserved.
		options = append(options, &ndp.PrefixInformation{
			Prefix: p.Addr(), PrefixLength: uint8(p.Bits()), OnLink: true, ValidLifetime: forPrefix, PreferredLifetime: forPrefix,
		})
	}
	if len(a.servers) > 0 {
		options = append(options, &ndp.RecursiveDNSServer{Lifetime: forDNS, Servers: a.servers})
	}
	if len(a.search) > 0 {
		options = append(options, &ndp.DNSSearchList{Lifetime: forDNS, DomainNames: a.search})
	}
	return options
}

// advertiser is the router advertisements of one link. The server's lock guards it.
type advertiser struct {
	current   advert
	withdrawn []advert // by the latest few changes; repeated, for hosts that missed it

	burst     int
	last, due lease.Instant
}

const maxWithdrawn = 3

func (a *advertiser) change(now lease.Instant, next advert) {
	if a.current.equal(next) {
		return
	}
	a.withdrawn = append(a.withdrawn, a.current)
	for i, old := range a.withdrawn {
		a.withdrawn[i] = old.without(next)
	}
	a.withdrawn = slices.DeleteFunc(a.withdrawn, func(old advert) bool { return old.equal(advert{}) })
	a.withdrawn, a.current = a.withdrawn[max(0, len(a.withdrawn)-maxWithdrawn):], next
	a.hurry(now)
}

func (a *advertiser) hurry(now lease.Instant) { a.burst, a.due = advertBurst, now }

// messages are several, because together they might not fit a packet.
func (a *advertiser) messages(mac spec.MAC) (messages []ndp.Message) {
	add := func(options []ndp.Option) {
		m := &ndp.RouterAdvertisement{
			CurrentHopLimit: 64, ManagedConfiguration: len(a.current.prefixes) > 0, OtherConfiguration: len(a.current.prefixes) > 0,
			Options: append(options, &ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac[:]}),
		}
		if a.current.router {
			m.RouterLifetime = advertLifetime
		}
		if a.current.mtu != 0 {
			m.Options = append(m.Options, ndp.NewMTU(uint32(a.current.mtu)))
		}
		messages = append(messages, m)
	}
	for _, old := range a.withdrawn {
		add(old.options(false))
	}
	add(a.current.options(true))
	return messages
}

// advertise tells every host on the link, if that is due.
func (s *Server) advertise(now lease.Instant, l *link) {
	a := l.advertiser
	if a == nil || !l.Carrier || now < a.due {
		return
	}
	a.last, a.due = now, now.Add(advertMinGap+rand.N(advertMaxGap-advertMinGap))
	if a.burst = max(0, a.burst-1); a.burst > 0 {
		a.due = now.Add(advertBurstGap)
	}
	s.sendAdverts(l, netip.IPv6LinkLocalAllNodes(), spec.MAC{})
}

// solicited answers a host directly or, if it has no address yet, brings the next multicast forward.
func (s *Server) solicited(now lease.Instant, l *link, from netip.Addr, mac spec.MAC) {
	if a := l.advertiser; from.IsUnspecified() {
		a.due = min(a.due, a.last.Add(advertBurstGap))
		s.advertise(now, l)
	} else if !from.IsMulticast() {
		s.sendAdverts(l, from, mac)
	}
}

func (s *Server) sendAdverts(l *link, to netip.Addr, mac spec.MAC) {
	messages := l.advertiser.messages(l.MAC)
	s.outbox = append(s.outbox, func() {
		for _, m := range messages {
			f, err := neighbour.Discovery(m, neighbour.Router, to)
			if err != nil {
				s.log.Error("cannot build a router advertisement", "network", l.scope.Network, "error", err)
				return
			}
			if !to.IsMulticast() {
				f.To = mac
			}
			_ = l.dhcp.send(f.To, f.Payload) // another follows
		}
	})
}
