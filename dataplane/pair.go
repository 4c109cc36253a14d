package dataplane

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file is what the kernel does for one gateway of a pair.

type (
	// Fence makes the agent's addresses expire unless they are renewed.
	Fence = host.Fence
	// FenceState is the state of a Fence at one moment.
	FenceState = host.FenceState
)

const (
	// FenceTime is how long a fenced address lasts after its last renewal.
	FenceTime = host.FenceTime
	// FlowSyncPort is the UDP port that the table opens to the peer's conntrackd.
	FlowSyncPort = ruleset.FlowSyncPort

	// rivalTimeout is short, since a kernel answers at once and a takeover waits for it.
	rivalTimeout = 75 * time.Millisecond
)

// Fence returns the fence that holds the agent's addresses.
func (d *Dataplane) Fence() *Fence { return d.host.Fence() }

// HasLastingAddresses reports whether an earlier agent has left addresses that do not expire.
func (d *Dataplane) HasLastingAddresses() bool { return d.host.HasLastingAddresses() }

// standBy takes the place of run on a standby. It removes the addresses, and makes the rules as if they were there.
func (p *pass) standBy() error {
	p.flows.Distrust()
	if err := p.host.Refresh(); err != nil {
		p.replan(p.host.Machine())
		return err
	}
	_, routesErr := p.host.SetRoutes(nil)
	p.uplinkErr = errors.Join(routesErr, p.host.RemoveAddresses(keepNone))
	_, public := p.host.Machine().PublicAddresses(p.Delta.New.Uplink())
	if err := p.applyRules(p.host.Machine().With(public)); err != nil {
		return err
	}
	for _, n := range p.plan.Networks {
		if n.On.Index == 0 {
			continue
		}
		if err := p.host.SetUp(n.On); err != nil { // or its carrier would not show
			p.networkErrs[n.Network] = err
		}
	}
	return nil
}

// dropAbsentAddresses leaves out the public addresses that a standby has only planned for.
func (r *Result) dropAbsentAddresses() {
	present := map[netip.Addr]bool{}
	for _, a := range r.machine.Addresses {
		present[a.Prefix.Addr()] = true
	}
	r.Uplink.Addresses = slices.DeleteFunc(slices.Clone(r.Uplink.Addresses), func(addr netip.Addr) bool { return !present[addr] })
}

func (d *Dataplane) pairWarnings(r *Result) (found []*problem.Problem) {
	for _, v := range plan.FloatingConflicts(r.plan.Gateway, r.machine, d.pair) {
		found = append(found, problem.Warning(problem.AddressDoesNotFloat, "%s: %s", v.Path, v.Message))
	}
	return found
}

// servedLink is a link that the gateway has to serve.
type servedLink struct {
	path     string // of its resource
	link     Link
	floating netip.Addr
	isUsable bool
}

// servedLinks returns the uplink and the networks' links. It judges them only by what a standby can know too, so that
// the two gateways can be compared. If an address that the kernel refuses counted, each would keep failing over to the other.
func (r *Result) servedLinks() []servedLink {
	isRouted := !slices.ContainsFunc(r.wayOut[spec.IPv4], func(p *problem.Problem) bool { return p.Reason == problem.NoDefaultRoute })
	uplink := r.machine.Link(r.Uplink.Link.Index)
	isUsable := uplink.Carrier && isRouted && r.InForce() && !r.plan.Uplink.Problem.IsFailure()
	links := []servedLink{{spec.KindUplink.String(), uplink, r.Uplink.Primary, isUsable}}
	for _, n := range r.plan.Networks {
		link := r.machine.Link(n.On.Index)
		links = append(links, servedLink{n.Path(), link, n.Address, link.Carrier && r.InForce() && !n.Problem.IsFailure()})
	}
	return links
}

// Lacks returns, sorted, the paths of the uplink and the networks that this machine cannot serve; and whether that is all of them.
func (r *Result) Lacks() (paths []string, isAll bool) {
	links := r.servedLinks()
	for _, l := range links {
		if !l.isUsable {
			paths = append(paths, l.path)
		}
	}
	slices.Sort(paths)
	return paths, len(paths) == len(links)
}

// MACs returns the MACs of the uplink and of the networks' links.
func (r *Result) MACs() (macs []spec.MAC) {
	for _, l := range r.servedLinks() {
		macs = append(macs, l.link.MAC)
	}
	return macs
}

// AskForRival asks by ARP, on each link that this machine can serve, whether another has the floating address.
// It ignores an answer from a MAC for which counts is false.
func (r *Result) AskForRival(counts func(spec.MAC) bool) (asked, answered int) {
	var answers atomic.Int64
	var questions sync.WaitGroup
	for _, l := range r.servedLinks() {
		if !l.isUsable || l.link.MAC.IsZero() || !l.floating.IsValid() {
			continue
		}
		asked++
		questions.Go(func() {
			q := host.Question{Link: l.link, From: netip.IPv4Unspecified(), Target: l.floating, Timeout: rivalTimeout}
			isAnswered := q.Ask(counts)
			if isAnswered {
				answers.Add(1)
			}
		})
	}
	questions.Wait()
	return asked, int(answers.Load())
}
