package wire

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// A patient probe outlasts the gaps in a client's own check of a new address
// (RFC 5227: 2 s at most), during which it answers nobody.
const (
	quickTries, quickInterval     = 2, 150 * time.Millisecond
	patientTries, patientInterval = 3, time.Second

	// grace is how long the expected machine has left to answer once another has.
	grace = quickTries * quickInterval
)

// Sender puts frames on a link. A Tap is one.
type Sender interface {
	Send(to spec.MAC, payload []byte) error
}

// Prober finds out, by ARP or neighbour solicitation, whether addresses are in
// use on a link. Probes run side by side, on timers.
type Prober struct {
	link Sender
	mac  spec.MAC // the link's own

	mu      sync.Mutex
	pending map[netip.Addr][]*Probe
}

// Probe is a question about one address.
type Probe struct {
	From, Target netip.Addr
	Patient      bool
	Expected     spec.MAC // whose answer is worth waiting for, even once another has answered
	Ignore       spec.MAC // whose answer does not count

	// Done is called once.
	Done func(Answers)

	heard Answers
}

// Answers is the outcome of a probe.
type Answers struct {
	Sent     bool     // the question could be put
	Expected bool     // that machine answered
	Other    spec.MAC // the first other one that did
}

// NewProber returns a prober that asks on a link. Pass it what the link hears with Heard.
func NewProber(link Sender, mac spec.MAC) *Prober {
	return &Prober{link: link, mac: mac, pending: map[netip.Addr][]*Probe{}}
}

// Start begins a probe.
func (p *Prober) Start(probe *Probe) {
	p.mu.Lock()
	p.pending[probe.Target] = append(p.pending[probe.Target], probe)
	p.mu.Unlock()
	if probe.Patient {
		p.try(probe, patientTries, patientInterval)
	} else {
		p.try(probe, quickTries, quickInterval)
	}
}

// Heard notes that a machine is using addr.
func (p *Prober) Heard(addr netip.Addr, mac spec.MAC) {
	for _, probe := range p.note(addr, mac) {
		p.finish(probe, true)
	}
}

// note returns the probes that have nothing more to wait for.
func (p *Prober) note(addr netip.Addr, mac spec.MAC) (complete []*Probe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, probe := range p.pending[addr] {
		heard := &probe.heard
		switch {
		case !mac.IsHost() || mac == probe.Ignore:
		case mac == probe.Expected:
			heard.Expected = true
		case heard.Other.IsZero():
			heard.Other = mac
			time.AfterFunc(grace, func() { p.finish(probe, true) })
		}
		if !heard.Other.IsZero() && (heard.Expected || probe.Expected.IsZero()) {
			complete = append(complete, probe)
		}
	}
	return complete
}

func (p *Prober) try(probe *Probe, triesLeft int, interval time.Duration) {
	if !p.isPending(probe) {
		return
	}
	if triesLeft == 0 {
		p.finish(probe, true)
		return
	}
	if err := p.ask(probe); err != nil {
		p.finish(probe, false)
		return
	}
	time.AfterFunc(interval, func() { p.try(probe, triesLeft-1, interval) })
}

func (p *Prober) ask(probe *Probe) error {
	frame, err := neighbour.Ask(p.mac, probe.From, probe.Target)
	if err != nil {
		return err
	}
	return p.link.Send(frame.To, frame.Payload)
}

func (p *Prober) isPending(probe *Probe) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Contains(p.pending[probe.Target], probe)
}

// finish ends a probe, unless an answer or its timer has just done so.
func (p *Prober) finish(probe *Probe, sent bool) {
	wasPending := p.remove(probe)
	if wasPending {
		probe.heard.Sent = sent
		probe.Done(probe.heard)
	}
}

func (p *Prober) remove(probe *Probe) (wasPending bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	probes := p.pending[probe.Target]
	i := slices.Index(probes, probe)
	switch {
	case i < 0:
		return false
	case len(probes) == 1:
		delete(p.pending, probe.Target)
	default:
		p.pending[probe.Target] = slices.Delete(probes, i, i+1)
	}
	return true
}
