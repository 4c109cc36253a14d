package agent

import (
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Timings hears how long things took. Its methods may not block.
type Timings interface {
	PassTook(time.Duration)
	MoveTook(time.Duration)
}

func (a *Agent) timePass(started time.Time) { a.Timings.PassTook(time.Since(started)) }

// Sample is the gateway in numbers. Its size depends only on the number of networks.
type Sample struct {
	Status    *pb.Status // of the resources, it lists only the uplink and the networks
	Resources map[Standing]int
	DHCP      map[lease.Scope]dhcpd.Tally
	DNS       map[spec.Name]map[string]uint64
}

// Standing is a state of the resources in one of the spec's lists.
type Standing struct {
	List  string
	State pb.State
}

// Sample counts what Status would list. It reads no forward's counter and no flow.
func (a *Agent) Sample() *Sample {
	s := a.current.Load()
	sample := &Sample{Resources: map[Standing]int{}, DHCP: a.dhcp.Tallies(), DNS: a.dns.Replies()}
	var totals *dataplane.Counters
	var err error
	if s.gateway != nil {
		totals, err = a.meter.Totals()
	}
	sample.Status = a.status(s, selection{selected: func(list string, _ spec.Name, state pb.State) bool {
		sample.Resources[Standing{list, state}]++
		return list == "networks"
	}}, totals)
	if uplink := sample.Status.Uplink; uplink != nil {
		sample.Resources[Standing{"uplink", uplink.State}]++
	}
	if err != nil {
		sample.Status.Drops = nil // zeros would read as a reset
		sample.Status.Warnings = append(sample.Status.Warnings, countersUnreadable(err))
	}
	return sample
}
