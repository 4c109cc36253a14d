package dnsmasq

import (
	"errors"
	"fmt"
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

// carry calls put, and reports a refusal as a loss at the line that the resources came from.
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
