package dataplane

import (
	"net/netip"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dataplane/internal/foreign"
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// legacyInterval is how often the legacy tables are read. No generation number rises when they change.
const legacyInterval = 2 * time.Second

// otherTables follows the tables of other programs, in two ways. Their rules say what they may do,
// before any packet has come. Counters in the agent's table say what they really do, and also
// give away a legacy table that an ordinary user cannot list.
type otherTables struct {
	table  *nft.Table
	reader foreign.Reader
	rules  *foreign.Ruleset
	err    error // of the last attempt to read them

	tableReads   int // table.WholeReads at that attempt; it rises when another program commits
	legacyReadAt time.Time

	site       site
	blockers   []blockingChain // among those rules, for that site
	blockages  map[ruleset.Checkpoint]*foreign.Blockage
	translated map[ruleset.ForeignDNAT]uint64 // flows, as last counted
	// The rules that were in force at some time since the last count.
	recent []*foreign.Ruleset

	warnings []*problem.Problem
}

func newOtherTables(table *nft.Table, progress func()) *otherTables {
	o := &otherTables{table: table, blockages: map[ruleset.Checkpoint]*foreign.Blockage{}}
	o.reader.OnProgress(progress)
	for _, c := range ruleset.Checkpoints {
		o.blockages[c] = &foreign.Blockage{}
	}
	return o
}

// refresh follows a pass's commit. It reads nothing unless another program has committed too.
func (o *otherTables) refresh(policy *ruleset.Policy, machine *plan.Machine, repaired bool) {
	next := siteOf(policy, machine)
	moved := !next.equal(o.site)
	o.site = next
	outdated := o.tableReads != o.table.WholeReads() || o.err != nil
	if outdated {
		o.tableReads = o.table.WholeReads()
		o.err = o.reader.ReadNftables()
		o.readLegacyIfDue()
		o.takeRules()
	}
	if moved {
		o.blockers = o.site.blockingChains(o.rules)
	}
	if moved || repaired {
		for _, b := range o.blockages {
			b.Rebase()
		}
	}
	if moved || repaired || outdated {
		o.count()
	}
	o.warnings = o.findWarnings()
}

// poll reports whether there is news for a pass to publish.
func (o *otherTables) poll() bool {
	rules := o.rules
	if rules == nil || o.table.Touched() {
		return false // a pass has to read the rules first
	}
	o.readLegacyIfDue()
	o.takeRules()
	o.count()
	sameText := func(a, b *problem.Problem) bool { return *a == *b }
	return o.rules != rules || !slices.EqualFunc(o.warnings, o.findWarnings(), sameText)
}

func (o *otherTables) readLegacyIfDue() {
	if time.Since(o.legacyReadAt) >= legacyInterval {
		o.reader.ReadLegacy()
		o.legacyReadAt = time.Now()
	}
}

// takeRules adopts what the reader has read.
func (o *otherTables) takeRules() {
	before := o.rules
	o.rules = o.reader.Rules()
	if o.rules == before {
		return
	}
	o.recent = append(o.recent, o.rules)
	o.blockers = o.site.blockingChains(o.rules)
	for c, b := range o.blockages {
		b.TablesChanged()
		if len(o.site.suspects(o.rules, c)) == 0 && len(o.site.suspects(before, c)) > 0 {
			*b = foreign.Blockage{} // whatever dropped has gone
		}
	}
}

// count reads the counters. An error shows in the status, which reads counters too.
func (o *otherTables) count() {
	var names []string
	for _, c := range ruleset.Checkpoints {
		names = append(names, c.Accepted(), c.Passed(), c.Accepted())
	}
	for _, kind := range ruleset.ForeignDNATs {
		names = append(names, kind.Counter())
	}
	counts, err := o.table.CountersInOrder(names)
	if err != nil {
		return
	}

	// What no known rule can have done is the work of a legacy table, which is then safe to ask for.
	var hidden []foreign.LegacyTable
	for _, c := range ruleset.Checkpoints {
		b := o.blockages[c]
		b.Observe(foreign.Count{AcceptedBefore: counts[0], Passed: counts[1], AcceptedAfter: counts[2]}, time.Now())
		counts = counts[3:]
		if b.Active && len(o.site.suspects(o.rules, c)) == 0 {
			hidden = append(hidden, foreign.LegacyTable{Family: c.Family, Name: "filter"})
		}
	}
	translated := map[ruleset.ForeignDNAT]uint64{}
	for i, kind := range ruleset.ForeignDNATs {
		translated[kind] = counts[i]
		mayDoIt := func(rules *foreign.Ruleset) bool { return o.site.mayTranslate(rules, kind) }
		if o.translated != nil && counts[i] > o.translated[kind] && !slices.ContainsFunc(o.recent, mayDoIt) {
			hidden = append(hidden, foreign.LegacyTable{Family: kind.Family, Name: "nat"})
		}
	}
	o.translated = translated
	if len(hidden) > 0 && o.err == nil && !o.table.Touched() { // or the known rules are not all of nftables
		o.reader.ReadLegacy(hidden...)
		o.rules = o.reader.Rules() // newly seen, but not changed
		o.blockers = o.site.blockingChains(o.rules)
	}
	o.recent = []*foreign.Ruleset{o.rules}
}

// haveTranslatedInward reports whether another table has ever sent a flow into a network, since the agent's table was made.
func (o *otherTables) haveTranslatedInward() bool {
	return slices.ContainsFunc(ruleset.ForeignDNATs, func(kind ruleset.ForeignDNAT) bool { return kind.IntoNetwork && o.translated[kind] > 0 })
}

// translatesInward reports whether a known rule may send a flow into a network.
func (o *otherTables) translatesInward() bool {
	return slices.ContainsFunc(ruleset.ForeignDNATs, func(kind ruleset.ForeignDNAT) bool { return kind.IntoNetwork && o.site.mayTranslate(o.rules, kind) })
}

// maySend reports whether the rules may translate a flow to the given destination.
func (o *otherTables) maySend(first ruleset.Packet, destination netip.AddrPort) bool {
	return o.rules.MaySend(foreign.Packet{Packet: first.Packet, Family: spec.FamilyOf(destination.Addr()), State: foreign.New}, destination)
}
