package ruleset

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gwagent/gwagent/internal/spec"
)

// maxUnreviewed is how many new forwards a review remembers. Past that, it starts afresh.
const maxUnreviewed = 1024

// Advice is about a rule that cannot do what its author meant.
type Advice struct {
	Rule     *spec.Rule
	HiddenBy *spec.Rule // nil for an allow that opens nothing
}

// Review finds, in one policy, the allows that open nothing and the rules that
// one earlier rule wholly hides. It does its work when it is first asked, so no
// pass waits for it, and it builds on the last review that was asked.
type Review struct {
	policy *Policy

	earlier *findings
	since   changesSince

	once sync.Once
	done atomic.Pointer[findings]
}

// changesSince is what has happened to the policy since an earlier review.
type changesSince struct {
	forwards          []*Forward // that have come
	frame, staticNATs bool
}

// findings is a finished review.
type findings struct {
	firewall *firewall
	byRule   map[*firewallRule]finding
	advice   []Advice
}

// finding is what a review knows of one rule, in each class.
type finding struct {
	hiddenBy [classCount]*firewallRule

	// These are known only for a rule that there may be advice on.
	reachKnown bool
	reaches    [classCount]bool // the gateway carries flows that it matches
	witness    *Forward         // a forward that it matches
}

// Next returns the review of the policy that a change leads to. r, the review of the one before, may be nil.
func (r *Review) Next(c *Change) *Review {
	if r == nil || r.policy != c.Before {
		return &Review{policy: c.After, earlier: &findings{}}
	}
	if c.After == c.Before {
		return r
	}
	next := &Review{policy: c.After, earlier: r.earlier, since: r.since}
	if done := r.done.Load(); done != nil {
		next.earlier = done
		next.since = changesSince{}
	}
	if len(next.since.forwards)+len(c.Come.Forwards) > maxUnreviewed {
		return &Review{policy: c.After, earlier: &findings{}}
	}
	next.since = changesSince{
		forwards:   slices.Concat(next.since.forwards, c.Come.Forwards),
		frame:      next.since.frame || c.frameChanged,
		staticNATs: next.since.staticNATs || len(c.Gone.StaticNATs)+len(c.Come.StaticNATs) > 0,
	}
	return next
}

// Advice returns the review's findings, in the spec's order. Any goroutine may call it.
func (r *Review) Advice() []Advice {
	r.once.Do(func() { r.done.Store(r.run()) })
	return r.done.Load().advice
}

func (r *Review) run() *findings {
	firewall := r.policy.firewall
	found := &findings{firewall: firewall, byRule: make(map[*firewallRule]finding, len(firewall.rules))}
	for _, rule := range firewall.rules {
		found.byRule[rule] = r.earlier.byRule[rule]
	}
	if firewall != r.earlier.firewall {
		for c := range classCount {
			r.findHidden(c, found.byRule)
		}
	}

	search := &forwardSearch{policy: r.policy}
	for _, rule := range firewall.rules {
		f := found.byRule[rule]
		// A drop that matches nothing is only a precaution.
		if rule.Action != spec.Allow && f.hiddenBy == [classCount]*firewallRule{} {
			found.byRule[rule] = finding{}
			continue
		}
		f = r.withReach(f, rule, search)
		found.byRule[rule] = f
		if advice, ok := f.advice(rule.Rule); ok {
			found.advice = append(found.advice, advice)
		}
	}
	return found
}

// withReach returns a rule's finding with its reach brought up to date.
func (r *Review) withReach(f finding, rule *firewallRule, search *forwardSearch) finding {
	for c := range classCount {
		view := rule.views[c]
		switch {
		case view == nil:
		case c == toForward:
			f.witness = r.findWitness(view, f, search)
			f.reaches[c] = f.witness != nil
		case !f.reachKnown || r.since.frame || c == toHost && r.since.staticNATs:
			f.reaches[c] = r.policy.reaches(c, view)
		}
	}
	f.reachKnown = true
	return f
}

// findWitness returns a forward that the rule matches, or nil. It searches them all only if it has to.
func (r *Review) findWitness(rule *spec.Rule, earlier finding, search *forwardSearch) *Forward {
	if earlier.witness != nil && r.policy.has(earlier.witness) {
		return earlier.witness
	}
	for _, f := range r.since.forwards {
		if r.policy.has(f) && matchesForward(rule, f) {
			return f
		}
	}
	if earlier.reachKnown && earlier.witness == nil {
		return nil // it matched none of the others before
	}
	return search.matching(rule)
}

// findHidden gives each of the class's rules the first earlier one that matches all that it does.
func (r *Review) findHidden(c class, byRule map[*firewallRule]finding) {
	rules := r.policy.firewall.byClass[c]
	var newRules []*firewallRule // among the earlier ones
	for i, rule := range rules {
		f := byRule[rule]
		_, known := r.earlier.byRule[rule]
		_, hiderStays := byRule[f.hiddenBy[c]]

		// Two rules that the last review saw have been compared already.
		if known && (f.hiddenBy[c] == nil || hiderStays) {
			f.hiddenBy[c] = earlierOf(f.hiddenBy[c], firstCovering(c, newRules, rule))
		} else {
			f.hiddenBy[c] = firstCovering(c, rules[:i], rule)
		}
		byRule[rule] = f
		if !known {
			newRules = append(newRules, rule)
		}
	}
}

func firstCovering(c class, candidates []*firewallRule, rule *firewallRule) *firewallRule {
	for _, candidate := range candidates {
		if c.covers(candidate.views[c], rule.views[c]) {
			return candidate
		}
	}
	return nil
}

// earlierOf returns the rule that is tried first. Either may be nil.
func earlierOf(a, b *firewallRule) *firewallRule {
	if a == nil || b != nil && spec.CompareRules(b.Rule, a.Rule) < 0 {
		return b
	}
	return a
}

// advice says what is wrong with a rule, unless there is a class in which it decides some flow.
func (f finding) advice(rule *spec.Rule) (advice Advice, ok bool) {
	var hider *firewallRule
	reached := false
	for c := range classCount {
		if f.reaches[c] && f.hiddenBy[c] == nil {
			return Advice{}, false
		}
		// A class in which it has flows to judge is the better one to name a rule from.
		if f.hiddenBy[c] != nil && (hider == nil || f.reaches[c] && !reached) {
			hider = f.hiddenBy[c]
		}
		reached = reached || f.reaches[c]
	}
	if hider != nil {
		return Advice{rule, hider.Rule}, true
	}
	return Advice{Rule: rule}, rule.Action == spec.Allow
}
