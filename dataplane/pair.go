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
	// FenceState describes it.
	FenceState = host.FenceState
)

const (
	// FenceTime is how long they last.
	FenceTime = host.FenceTime
	// FlowSyncPort is the UDP port that the table opens to the peer's conntrackd.
	FlowSyncPort = ruleset.FlowSyncPort

	// rivalTimeout is short, since a kernel answers at once and a takeover waits for it.
	rivalTimeout = 75 * time.Millisecond
)

// Fence returns the dataplane's.
func (d *Dataplane) Fence() *Fence { return d.host.Fence() }

// HasLastingAddresses reports whether an earlier agent has left addresses that do not expire.
func (d *Dataplane) HasLastingAddresses() bool { return d.host.HasLastingAddresses() }

// standBy is run for a standby. Its rules are made for the addresses that it would have.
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

// dropAbsentAddresses leaves out those that a standby has only planned for.
func (r *Result) dropAbsentAddresses() {
	present := map[netip.Addr]bool{}
	for _, a := range r.machine.Addresses {
		present[a.Prefix.Addr()] = true
	}
	r.Uplink.Addresses = slices.DeleteFunc(slices.Clone(r.Uplink.Addresses), func(addr netip.Addr) bool { return !present[addr] })
}

func (d *Dataplane) pairWarnings(r *Result) (found []*problem.Problem) {
	for _, v := range plan.Fixed(r.plan.Gateway, r.machine, d.pair) {
		found = append(found, problem.Warning(problem.AddressDoesNotFloat, "%s: %s", v.Path, v.Message))
	}
	return found
}

// post is a link that the gateway has to serve.
type post struct {
	path     string // of its resource
	link     Link
	floating netip.Addr
	isSound  bool
}

// posts goes only by what a standby can know too, so that the two can be compared. If it counted an
// address that the kernel refuses, each of two like machines would yield to the other without end.
func (r *Result) posts() []post {
	isRouted := !slices.ContainsFunc(r.wayOut[spec.IPv4], func(p *problem.Problem) bool { return p.Reason == problem.NoDefaultRoute })
	uplink := r.machine.Link(r.Uplink.Link.Index)
	posts := []post{{spec.KindUplink.String(), uplink, r.Uplink.Primary, uplink.Carrier && isRouted && r.InForce() && !r.plan.Uplink.Problem.IsFailure()}}
	for _, n := range r.plan.Networks {
		link := r.machine.Link(n.On.Index)
		posts = append(posts, post{n.Path(), link, n.Address, link.Carrier && r.InForce() && !n.Problem.IsFailure()})
	}
	return posts
}

// Lacks returns, sorted, the paths of the uplink and the networks that this machine cannot serve; and whether that is all of them.
func (r *Result) Lacks() (paths []string, isAll bool) {
	posts := r.posts()
	for _, p := range posts {
		if !p.isSound {
			paths = append(paths, p.path)
		}
	}
	slices.Sort(paths)
	return paths, len(paths) == len(posts)
}

// MACs returns those of the links.
func (r *Result) MACs() (macs []spec.MAC) {
	for _, p := range r.posts() {
		macs = append(macs, p.link.MAC)
	}
	return macs
}

// AskForRival asks by ARP, on each link that this machine can serve, whether one that counts has the floating address.
func (r *Result) AskForRival(counts func(spec.MAC) bool) (asked, answered int) {
	var answers atomic.Int64
	var questions sync.WaitGroup
	for _, p := range r.posts() {
		if !p.isSound || p.link.MAC.IsZero() || !p.floating.IsValid() {
			continue
		}
		asked++
		questions.Go(func() {
			q := host.Question{Link: p.link, From: netip.IPv4Unspecified(), Target: p.floating, Timeout: rivalTimeout}
			isAnswered := q.Ask(counts)
			if isAnswered {
				answers.Add(1)
			}
		})
	}
	questions.Wait()
	return asked, int(answers.Load())
}
