package dnsmasq

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file adds the hosts to a whole spec: their reservations, their own options, and dhcp.ignore.

// networkOnlyOptions are the options that only a network has fields for.
var networkOnlyOptions = []uint8{optionRouter, optionDNS, optionDomain, optionMTU, optionNTP, optionRenew, optionRebind, optionSearch, optionRoutes}

func (s *site) addHosts() error {
	if err := s.findHosts(); err != nil {
		return err
	}
	s.ignoreHosts()
	s.pushHostnames()
	reservations := s.reservations()
	if err := s.put(&pb.Spec{Reservations: reservations}); err != nil {
		return fmt.Errorf("the hosts do not fit the spec:\n%w", err)
	}
	for i, h := range s.hosts {
		s.addOverrides(h, reservations[i])
	}
	return nil
}

func (s *site) networkOfHost(h *host) *network {
	name := s.soleNetwork()
	if h.address().IsValid() {
		name = s.networkOf(h.address()).Name
	}
	return s.networks[slices.IndexFunc(s.networks, func(n *network) bool { return n.name.Key() == name.Key() })]
}

// clientOf is how dnsmasq sees a host that it may have a line for.
func (s *site) clientOf(n *network, mac spec.MAC) client {
	c := client{network: n}
	if e := s.entryFor(mac, n.address); e != nil {
		c.tags = append(slices.Clone(e.tags), known)
	}
	return c
}

// ignoreHosts carries over the lines with "ignore", and dhcp-ignore as far as it picks hosts that have a line.
func (s *site) ignoreHosts() {
	var listed []spec.MAC
	for who, e := range s.served {
		if e.ignore || s.dhcp.ignored.all != nil {
			listed = append(listed, who.mac)
		}
	}
	slices.SortFunc(listed, spec.MAC.Compare)
	listed = slices.Compact(listed)

	ignored := map[*network][]string{}
	for _, n := range s.networks {
		var at place
		for _, mac := range listed {
			if e := s.entryFor(mac, n.address); e != nil && (e.ignore || s.dhcp.ignores(s.clientOf(n, mac))) {
				ignored[n] = append(ignored[n], mac.String())
				at = cmp.Or(at, e.at)
			}
		}
		if ignored[n] != nil && s.Into.Network(n.name).DHCP.Enabled {
			s.amendDHCP(n, at, &pb.Dhcp{Ignore: ignored[n]})
		}
	}
	s.hosts = slices.DeleteFunc(s.hosts, func(h *host) bool { return s.Into.Network(s.networkOfHost(h).name).DHCP.Ignores(h.mac) })
}

// pushHostnames tells hosts their names as dnsmasq does, unless some host would take a made-up name for its own.
func (s *site) pushHostnames() {
	renamed := map[*network]*host{}
	named := map[*network]*host{}
	for _, h := range slices.Backward(s.hosts) {
		if h.renamed {
			renamed[s.networkOfHost(h)] = h
		} else {
			named[s.networkOfHost(h)] = h
		}
	}
	for _, n := range s.networks {
		switch {
		case named[n] == nil:
		case renamed[n] == nil:
			s.amendDHCP(n, named[n].at, &pb.Dhcp{PushHostname: true})
		default:
			s.report(renamed[n].at, warning, "no host of %s is told its name, since this one would take the made-up %s; "+
				"name it, and set dhcp.push_hostname", spec.Quote(string(n.name)), spec.Quote(renamed[n].name))
		}
	}
}

// addOverrides gives a reservation what dnsmasq tells its host, and not a host without a line.
func (s *site) addOverrides(h *host, reservation *pb.Reservation) {
	n := s.networkOfHost(h)
	c := s.clientOf(n, h.mac)
	unknownHost := client{network: n}
	if n.pool == nil || c.tags == nil {
		return
	}
	amend := func(at place, patch *pb.Reservation) {
		amended := proto.CloneOf(reservation)
		proto.Merge(amended, patch)
		accepted := s.carry(at, &pb.Spec{Reservations: []*pb.Reservation{amended}})
		if accepted {
			reservation = amended
		}
	}

	own := s.dhcp.optionsFor(c)
	usual := s.dhcp.optionsFor(unknownHost)
	for _, r := range own {
		if slices.Contains(usual, r) {
			continue
		}
		if o := s.dhcp.parsed[r]; !o.isIPv6 && slices.Contains(networkOnlyOptions, o.code) {
			s.report(r.at, skipped, "option %d cannot differ for %s: it is the same for a network's hosts, so give those a network of their own", o.code, spec.Quote(h.name))
			continue
		}
		options := s.freeOption(n, r)
		if options != nil {
			amend(r.at, &pb.Reservation{Options: options})
		}
	}
	for _, r := range usual {
		if !slices.ContainsFunc(own, func(o *rule) bool { return s.dhcp.parsed[o].optionID == s.dhcp.parsed[r].optionID }) {
			s.report(r.at, changed, "%s gets this option too: a reservation's options can replace the network's, but not withhold one", spec.Quote(h.name))
		}
	}

	boot := s.bootsFor(c)
	usualBoot := s.bootsFor(unknownHost)
	switch {
	case boot.files == usualBoot.files && boot.server == usualBoot.server:
	case boot.at == (place{}):
		s.report(usualBoot.at, changed, "%s gets this file too: a reservation's boot can replace the network's, but not withhold it", spec.Quote(h.name))
	default:
		s.checkWithheld(boot, usualBoot)
		amend(boot.at, &pb.Reservation{Boot: boot.message(usualBoot, n)})
	}
}
