package dnsmasq

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A whole spec is built a piece at a time, and the spec's own checks judge each piece.
// So the result is valid, and what they refuse is reported at the line that it came from.

// site is the state of an import that builds a whole spec. The spec so far is importer.Into.
type site struct {
	*importer
	given     *pb.Spec // what the user has written
	networks  []*network
	dhcp      *dhcpConfig
	domains   []domain
	listening listening
}

func (im *importer) buildSite() error {
	s := &site{importer: im, given: &pb.Spec{}, dhcp: im.readDHCP(), domains: im.readDomains()}
	if im.Into != nil {
		s.given = im.Into.Message()
	}
	if err := s.addNetworks(); err != nil {
		return err
	}
	for _, n := range s.networks {
		s.addDomain(n)
		s.addOptions(n)
	}
	if err := s.addResolvers(); err != nil {
		return err
	}
	if err := s.addHosts(); err != nil {
		return err
	}
	s.addRecords()
	s.dhcp.reportUnused(im)
	s.reportUntaken()
	return nil
}

// put adds or replaces resources, unless the spec would then be invalid.
func (s *site) put(resources *pb.Spec) error {
	delta, err := s.Into.Update(resources, nil)
	if violations, invalid := errors.AsType[spec.Violations](err); invalid {
		return violations[:1]
	}
	if err != nil {
		return err
	}
	s.Into = delta.New
	return nil
}

// carry is put for what one line says.
func (s *site) carry(at place, resources *pb.Spec) (accepted bool) {
	err := s.put(resources)
	if err != nil {
		s.report(at, skipped, "%v", err)
	}
	return err == nil
}

// amend adds what one line says to a network. Lists grow.
func (s *site) amend(n *network, at place, patch *pb.Network) {
	found := proto.CloneOf(n.found)
	proto.Merge(found, patch)
	accepted := s.carry(at, &pb.Spec{Networks: []*pb.Network{filledIn(n.given, found)}})
	if accepted {
		n.found = found
	}
}

func (s *site) amendDHCP(n *network, at place, patch *pb.Dhcp) {
	s.amend(n, at, &pb.Network{Dhcp: patch})
}

// filledIn returns what the user has given, which may be nil, with the fields that it lacks from what was found.
func filledIn[M proto.Message](given, found M) M {
	whole := proto.CloneOf(found)
	overwrite(whole.ProtoReflect(), given.ProtoReflect())
	return whole
}

func overwrite(dst, src protoreflect.Message) {
	src.Range(func(f protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if f.Message() != nil && !f.IsList() {
			overwrite(dst.Mutable(f).Message(), value.Message())
		} else {
			dst.Set(f, value)
		}
		return true
	})
}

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

// freeName returns the stem, cut to fit, with a number after it if it is taken.
func freeName(stem string, isTaken func(spec.Name) bool) spec.Name {
	const room = len("-65536")
	stem = strings.Trim(stem[:min(len(stem), maxName-room)], ".-")
	name := spec.Name(stem)
	for attempt := 2; isTaken(name); attempt++ {
		name = spec.Name(fmt.Sprint(stem, "-", attempt))
	}
	return name
}
