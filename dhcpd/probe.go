package dhcpd

import (
	"net/netip"
	"sync"
	"time"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// A patient probe outlasts the gaps in a client's own check of a new address
// (RFC 5227: 2 s at most), during which it answers nobody.
const (
	quickTries, quickInterval     = 2, 150 * time.Millisecond
	patientTries, patientInterval = 3, time.Second
)

// prober finds out whether addresses are in use. Probes run side by side, on timers.
type prober struct {
	ask func(gateway, target netip.Addr) error

	mu      sync.Mutex
	pending map[netip.Addr]*probe
}

type probe struct {
	ignore spec.MAC
	done   func(answer spec.MAC, sent bool)
}

func newProber(ask func(gateway, target netip.Addr) error) *prober {
	return &prober{ask: ask, pending: map[netip.Addr]*probe{}}
}

// start probes an address, in place of any earlier probe of it.
func (p *prober) start(gateway netip.Addr, wanted lease.Probe, done func(answer spec.MAC, sent bool)) {
	target, tries, interval := wanted.Addr, quickTries, quickInterval
	if wanted.Patient {
		tries, interval = patientTries, patientInterval
	}
	this := &probe{wanted.Ignore, done}
	p.mu.Lock()
	earlier := p.pending[target]
	p.pending[target] = this
	p.mu.Unlock()
	if earlier != nil {
		earlier.done(spec.MAC{}, false)
	}

	var try func(left int)
	try = func(left int) {
		p.mu.Lock()
		current := p.pending[target] == this
		p.mu.Unlock()
		switch {
		case !current:
		case left == 0:
			p.finish(target, this, spec.MAC{}, true)
		case p.ask(gateway, target) != nil:
			p.finish(target, this, spec.MAC{}, false)
		default:
			time.AfterFunc(interval, func() { try(left - 1) })
		}
	}
	try(tries)
}

// heard notes that a machine is using addr.
func (p *prober) heard(addr netip.Addr, mac spec.MAC) {
	p.mu.Lock()
	this := p.pending[addr]
	p.mu.Unlock()
	if this != nil && mac.IsHost() && mac != this.ignore {
		p.finish(addr, this, mac, true)
	}
}

func (p *prober) finish(target netip.Addr, this *probe, answer spec.MAC, sent bool) {
	p.mu.Lock()
	current := p.pending[target] == this
	if current {
		delete(p.pending, target)
	}
	p.mu.Unlock()
	if current {
		this.done(answer, sent)
	}
}
