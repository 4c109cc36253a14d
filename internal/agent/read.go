package agent

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Every reader works from the last snapshot and the last view of the hosts, so none waits for a write or delays one.

func (a *Agent) view() status.View { return a.viewOf(a.current.Load()) }

func (a *Agent) viewOf(s *status.Snapshot) status.View {
	hosts := a.dhcp.Hosts()
	if s.Gateway != nil && s.PlannedHosts != nil && !hosts.IsUnder(s.Gateway) { // DHCP has a write whose pass is still under way
		hosts = s.PlannedHosts
	}
	view := status.View{Snapshot: s, Hosts: hosts, StoreProblem: a.storeProblem.Load(), FlowLog: a.recorder.state(), Deadline: a.deadlineOf(s.State)}
	if a.member != nil {
		paired := a.member.Status()
		view.Pair = paired.Pair
		view.PairWarnings = paired.Warnings
	}
	return view
}

// hostsView is enough of a view to name the hosts of a flow.
func (a *Agent) hostsView() status.View {
	return status.View{Snapshot: a.current.Load(), Hosts: a.dhcp.Hosts()}
}

// Spec returns the spec as it was sent. Generation 0 stands for the current one.
func (a *Agent) Spec(generation uint64, withPins bool) (*pb.GetSpecResponse, error) {
	a.awaitReceived()
	s := a.current.Load()
	if s.Unreadable != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, s.Unreadable)
	}
	response := &pb.GetSpecResponse{Generation: cmp.Or(generation, s.Generation), StoreId: s.StoreID}
	if response.GetGeneration() == 0 {
		return response, nil
	}
	g, err := s.GatewayAt(response.GetGeneration())
	switch {
	case err != nil:
		return nil, err
	case withPins:
		response.Spec = g.MessageWithPins()
	default:
		response.Spec = g.Message()
	}
	response.Claims = g.ClaimMessages()
	return response, nil
}

// IsNew reports whether the gateway has never had a spec.
func (a *Agent) IsNew() bool {
	s := a.current.Load()
	return s.Generation == 0 && s.Unreadable == nil && !s.Lost
}

// Status returns what the agent last read from the kernel, and where the hosts are now.
func (a *Agent) Status() *pb.Status {
	a.awaitReceived()
	view := a.view()
	return view.Full(a.readCounters(view.Gateway))
}

func (a *Agent) readCounters(g *spec.Gateway) (reading status.Reading) {
	if g != nil {
		reading.Counters, reading.Err = a.meter.Read(g)
	}
	return reading
}

// LeaseFilter selects leases.
type LeaseFilter = dhcpd.Filter

// Leases returns up to limit leases in address order, and whether more follow.
func (a *Agent) Leases(filter LeaseFilter, limit int) (page []*pb.Lease, more bool) {
	return status.Leases(a.dhcp.Hosts(), filter, limit)
}

// Explain says what would happen to the first packet of a flow.
func (a *Agent) Explain(request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	packet, err := spec.ParsePacket(request)
	if err != nil {
		return nil, err
	}
	view := a.view()
	if err := needSpec(view.State); err != nil {
		return nil, err
	}
	return view.Explain(packet, strings.TrimSpace(request.GetInterface()), func() status.Reading { return a.readCounters(view.Gateway) })
}

// Sample is the gateway in numbers. Its size depends only on the number of networks.
type Sample struct {
	Status    *pb.Status // of the resources, it lists only the uplink and the networks
	Resources status.Census
	DHCP      map[dhcpd.Scope]dhcpd.Tally
	DNS       map[spec.Name]map[string]uint64
	Traffic   map[spec.Name]dataplane.Traffic
}

// Sample counts what Status would list. It reads no forward's counter and no flow.
func (a *Agent) Sample() *Sample {
	view := a.view()
	var totals status.Reading
	if view.Gateway != nil {
		totals.Counters, totals.Err = a.meter.Totals()
	}
	sample := &Sample{DHCP: view.Hosts.Tallies(), DNS: a.dns.Replies()}
	if view.Gateway != nil {
		sample.Traffic = view.Kernel.TrafficOfNetworks()
	}
	sample.Status, sample.Resources = view.Summary(totals)
	if totals.Err != nil {
		sample.Status.Drops = nil // zeros would read as a reset
	}
	return sample
}
