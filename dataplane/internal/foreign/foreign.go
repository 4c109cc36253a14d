// Package foreign reads the other tables of the packet filter, in nftables and in
// legacy iptables, and works out what they may do to a packet. It changes none of them.
//
// It knows the tests that firewalls commonly use. Any other may or may not match,
// so "cannot" and "must" are reliable, and "may" is the answer when in doubt.
package foreign

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// Hook is a point on a packet's path.
type Hook = nftables.ChainHook

// The hooks.
const (
	Prerouting  Hook = unix.NF_INET_PRE_ROUTING
	Input       Hook = unix.NF_INET_LOCAL_IN
	Forward     Hook = unix.NF_INET_FORWARD
	Output      Hook = unix.NF_INET_LOCAL_OUT
	Postrouting Hook = unix.NF_INET_POST_ROUTING
)

var hookNames = map[Hook]string{Prerouting: "prerouting", Input: "input", Forward: "forward", Output: "output", Postrouting: "postrouting"}

// Chain is a chain of another table. It does not change.
type Chain struct {
	Table string // with its family or its program: "ip filter", "iptables-legacy nat"
	Name  string

	// Of a base chain:
	Hook       Hook
	Priority   nftables.ChainPriority
	IsNAT      bool
	DropPolicy bool
	family     spec.Family // zero for both

	rules []rule
}

// String names the chain for people. Its names are another program's text, so it quotes them.
func (c *Chain) String() string { return fmt.Sprintf("chain %q of table %q", c.Name, c.Table) }

// HookName is the hook as nft spells it.
func (c *Chain) HookName() string { return hookNames[c.Hook] }

// A rule does one thing to a packet that passes all of its tests.
type rule struct {
	tests  []test
	action action
	chain  *Chain // of a jump or a goto
	target Target // of a dnat
}

type action int

const (
	accept action = iota
	drop
	undecided // it hands the packet to a program, or its verdict is in a map that was not read
	jump
	goTo
	back
	dnat
	snat
	untrack // it exempts the packet from conntrack, and the chain goes on
)

// Target is where a translation sends a flow. Its zero value is somewhere unknown.
type Target struct {
	Addr     netip.Addr
	Port     uint16 // zero if the port stays
	Redirect bool   // to the gateway itself
}

// Of returns the new destination of a flow that was sent to port.
func (t Target) Of(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(t.Addr, cmp.Or(t.Port, port))
}

func (t Target) String() string {
	switch {
	case t.Redirect:
		return "the gateway itself"
	case !t.Addr.IsValid():
		return "another address"
	case t.Port == 0:
		return t.Addr.String()
	default:
		return t.Of(0).String()
	}
}

// Effect is all that a base chain may do to a packet.
type Effect struct {
	Chain            *Chain
	MayDrop, MayPass bool
	DNAT             []Target
	SNAT             bool

	endings actions // all the ways in which the chain may finish with the packet
}

// actions is a set of them.
type actions uint

func only(a action) actions { return 1 << a }

// MustSNAT reports whether the chain translates the packet's source, whatever is not known about it.
func (e Effect) MustSNAT() bool { return e.endings == only(snat) }

// MustDrop reports whether the chain drops the packet, whatever is not known about it.
func (e Effect) MustDrop() bool { return e.MayDrop && !e.MayPass }

// Ruleset is the base chains of all other tables. It does not change. nil has none.
type Ruleset struct {
	chains []*Chain // in the order in which packets meet them

	// Translations are the effects of the prerouting chains that may translate any destination at all.
	Translations []Effect
}

func newRuleset(chains []*Chain) *Ruleset {
	r := &Ruleset{chains: chains}
	slices.SortStableFunc(chains, func(a, b *Chain) int { return cmp.Or(cmp.Compare(a.Hook, b.Hook), cmp.Compare(a.Priority, b.Priority)) })
	r.Translations = r.DNAT(Packet{})
	return r
}

// Drops returns the effects of the chains at a hook that may drop the packet.
func (r *Ruleset) Drops(hook Hook, p Packet) []Effect {
	return slices.DeleteFunc(r.effects(p, func(c *Chain) bool { return c.Hook == hook }), func(e Effect) bool { return !e.MayDrop })
}

// DNAT returns the effects of the chains that may translate the destination of an arriving packet.
func (r *Ruleset) DNAT(p Packet) []Effect {
	effects := r.effects(p, func(c *Chain) bool { return c.Hook == Prerouting && c.IsNAT })
	return slices.DeleteFunc(effects, func(e Effect) bool { return len(e.DNAT) == 0 })
}

// SNAT returns the effects of the chains that may translate the source of a leaving packet.
func (r *Ruleset) SNAT(p Packet) []Effect {
	effects := r.effects(p, func(c *Chain) bool { return c.Hook == Postrouting && c.IsNAT })
	return slices.DeleteFunc(effects, func(e Effect) bool { return !e.SNAT })
}

// Untracking returns the chains that exempt an arriving packet from conntrack, whatever is not known about it.
func (r *Ruleset) Untracking(p Packet) (chains []*Chain) {
	if r == nil {
		return nil
	}
	for _, c := range r.chains {
		isInTime := c.Hook == Prerouting && c.Priority < *nftables.ChainPriorityConntrack
		if isInTime && c.Sees(p.Family) && c.effectOf(walk{packet: p, endsAtUntrack: true}).endings == only(untrack) {
			chains = append(chains, c)
		}
	}
	return chains
}

// MaySend reports whether some chain may translate the packet's destination to the given one.
func (r *Ruleset) MaySend(p Packet, destination netip.AddrPort) bool {
	leadsThere := func(t Target) bool { return t == Target{} || t.Of(p.Destination.Port()) == destination }
	return slices.ContainsFunc(r.DNAT(p), func(e Effect) bool { return slices.ContainsFunc(e.DNAT, leadsThere) })
}

func (r *Ruleset) effects(p Packet, wanted func(*Chain) bool) (effects []Effect) {
	if r == nil {
		return nil
	}
	for _, c := range r.chains {
		skipped := c.IsNAT && p.State == Established
		if wanted(c) && c.Sees(p.Family) && !skipped {
			effects = append(effects, c.effectOf(walk{packet: p}))
		}
	}
	return effects
}

// Sees reports whether the chain may see packets of a family. Zero is any.
func (c *Chain) Sees(family spec.Family) bool {
	return c.family == 0 || family == 0 || c.family == family
}

// effectOf takes a walk that has yet to begin through a base chain.
func (c *Chain) effectOf(w walk) Effect {
	w.packet = w.packet.at(c.Hook)
	w.effect = Effect{Chain: c}
	w.returns = map[*Chain]bool{}
	policy := rule{action: accept}
	if c.DropPolicy {
		policy.action = drop
	}
	mayReturn := w.visit(c)
	if mayReturn {
		w.note(policy)
	}
	return w.effect
}

// walk follows every way that one packet may take from a base chain.
type walk struct {
	packet        Packet
	endsAtUntrack bool // otherwise it passes over such rules

	effect  Effect
	returns map[*Chain]bool // of the chains visited, so that each is walked once
}

// visit notes what a chain may do, and reports whether the packet may come back from it.
func (w *walk) visit(c *Chain) (mayReturn bool) {
	if known, visited := w.returns[c]; visited {
		return known
	}
	w.returns[c] = false
	returns := false
	reachesEnd := true
	for _, r := range c.rules {
		matches := all(r.tests...)(&w.packet)
		if matches == no || r.action == untrack && !w.endsAtUntrack {
			continue
		}
		goesOn := false
		switch r.action {
		case jump:
			goesOn = w.visit(r.chain)
		case goTo:
			targetReturns := w.visit(r.chain)
			returns = returns || targetReturns
		case back:
			returns = true
		default:
			w.note(r)
		}
		if matches == yes && !goesOn {
			reachesEnd = false
			break
		}
	}
	w.returns[c] = returns || reachesEnd
	return w.returns[c]
}

// note records the effect of a rule that ends the walk.
func (w *walk) note(r rule) {
	e := &w.effect
	e.endings |= only(r.action)
	e.MayDrop = e.MayDrop || r.action == drop || r.action == undecided
	e.MayPass = e.MayPass || r.action != drop
	e.SNAT = e.SNAT || r.action == snat
	if r.action == dnat {
		e.DNAT = append(e.DNAT, r.target)
	}
}
