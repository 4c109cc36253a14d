// Package nft keeps the agent's nftables table equal to a policy. It commits
// only the difference, in one transaction, and believes only what it reads back.
package nft

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// maxCommits is how often Sync commits before it gives up. The last time, it replaces the table.
const maxCommits = 3

// After a read of the whole table that found it right, the poll pauses restFactor times as long as that took, up to maxRest.
const (
	restFactor = 9
	maxRest    = 30 * time.Second
)

// Table is the agent's table in the kernel. One goroutine may use it at a time.
type Table struct {
	reader    Reader
	writer    writer
	ownership Ownership

	// inForce was last read back. While the kernel's generation is still
	// readAt, nobody has touched any table, and it need not be read again.
	inForce *ruleset.Policy
	target  target  // of inForce
	layout  *layout // as the kernel has it
	readAt  uint64

	restUntil time.Time

	wholeReads int
}

// Result is what a Sync did.
type Result struct {
	Commits int
	// AsPlanned is set if the table changed in no other way than the change says.
	AsPlanned bool
	// Drift names what was not as this Table had left it or, the first time, not as wanted.
	Drift string
}

// New returns the table. progress is called now and then during a long Sync, from any goroutine.
func New(ownership Ownership, progress func()) *Table {
	return &Table{
		reader:    Reader{nfnl.Conn{Progress: progress}},
		writer:    writer{events: newEvents(), progress: progress},
		ownership: ownership,
	}
}

// Events returns the subscription to outside changes of the table. They begin with the first Sync.
func (t *Table) Events() *Events { return t.writer.events }

// Touched reports whether any table has changed since the last Sync.
func (t *Table) Touched() bool {
	generation, err := t.reader.generation()
	return err != nil || generation != t.readAt
}

// Due is Touched for a poll. A program that keeps changing other tables would have a large
// table read without end, so that is spaced out. Events tell of a change to this one meanwhile.
func (t *Table) Due() bool { return time.Now().After(t.restUntil) && t.Touched() }

// InForce returns the policy of the last Sync that succeeded, or nil.
func (t *Table) InForce() *ruleset.Policy { return t.inForce }

// WholeReads counts how often Sync has read the whole table. It does whenever another program has committed to any.
func (t *Table) WholeReads() int { return t.wholeReads }

// Sync makes the table match the policy that the change leads to. If the table is known to match
// the one before, that costs what changes. Otherwise, and after any failure, it reads the whole table.
func (t *Table) Sync(change *ruleset.Change) (Result, error) {
	want, err := t.targetOf(change)
	if err != nil {
		return Result{}, err
	}
	if err := t.probeOwnership(); err != nil {
		return Result{}, err
	}
	if t.ownership != Owned { // nobody else can change an owned table
		t.Events().join()
	}
	var result Result
	var failure error
	for {
		if t.readAt == 0 {
			if err := t.adoptOrphan(); err != nil {
				return result, err
			}
		}
		generation, err := t.reader.generation()
		if err != nil {
			return result, err
		}
		d, err := t.compare(change, want, generation, &result)
		t.readAt = 0 // until the table is known to be right
		if err != nil {
			return result, err
		}
		otherFlags := t.layout.exists && t.layout.flags != t.writer.tableFlags
		if d.empty() && !otherFlags {
			t.settle(change.After, want, generation)
			return result, nil
		}
		if result.Commits == maxCommits {
			return result, failure
		}

		result.Commits++
		if otherFlags || result.Commits == maxCommits {
			d = replacement(t.layout, want, change.After.Elements())
			result.AsPlanned = false
		}
		// Even a commit that reports an error may have taken effect: only reading tells.
		failure = t.commit(d, want)
		if failure == nil {
			t.settle(change.After, want, generation+1) // if anyone else committed meanwhile, Touched says so
			return result, nil
		}
		result.AsPlanned = false
		if errors.Is(failure, unix.EMSGSIZE) {
			return result, fmt.Errorf("the change does not fit one transaction; in a user namespace, raise net.core.wmem_max: %w", failure)
		}
	}
}

func (t *Table) settle(policy *ruleset.Policy, want target, generation uint64) {
	t.inForce = policy
	t.target = want
	t.readAt = generation
}

func (t *Table) targetOf(change *ruleset.Change) (target, error) {
	if change.Before == t.inForce && change.SameLayout() {
		return t.target, nil
	}
	layout := change.After.Layout()
	fingerprints, err := t.target.fingerprintsOf(layout)
	return target{layout, fingerprints}, err
}

// compare returns what has to be committed. The first time, it also notes in result how the table was found.
func (t *Table) compare(change *ruleset.Change, want target, generation uint64, result *Result) (*difference, error) {
	if generation == t.readAt && change.Before == t.inForce {
		result.AsPlanned = true
		return t.compareKnown(change, want), nil
	}
	started := time.Now()
	contents, err := t.readAll()
	if err != nil {
		return nil, err
	}
	d, err := t.compareRead(contents, want, change.After)
	if err == nil && d.empty() {
		t.restUntil = time.Now().Add(min(restFactor*time.Since(started), maxRest))
	}
	if err != nil || d.empty() || result.Commits > 0 {
		return d, err
	}

	drift := d
	if t.inForce != nil && t.inForce != change.After {
		drift, err = t.compareRead(contents, t.target, t.inForce)
		if err != nil {
			return nil, err
		}
	}
	result.Drift = drift.String()
	result.AsPlanned = drift.empty() && change.Before == t.inForce
	return d, nil
}

// compareKnown goes by the change alone, without asking the kernel.
func (t *Table) compareKnown(change *ruleset.Change, want target) *difference {
	d := &difference{}
	if want.Layout != t.target.Layout {
		d.addLayout(t.layout, want)
	}
	before, after := change.Elements()
	d.addElements(t.layout, before, want, after)
	return d
}

// readAll reads all that the kernel holds, and returns the elements.
func (t *Table) readAll() (ruleset.Contents, error) {
	t.wholeReads++
	var err error
	t.layout, err = t.reader.readLayout()
	if err != nil {
		return nil, err
	}
	return t.reader.readContents(t.layout)
}

func (t *Table) compareRead(contents ruleset.Contents, want target, policy *ruleset.Policy) (*difference, error) {
	elements := policy.Elements()
	if !t.layout.canBecome(want.Layout) {
		return replacement(t.layout, want, elements), nil
	}
	if err := t.reader.fillGaps(contents, want.Layout, elements); err != nil {
		return nil, err
	}
	d := &difference{}
	d.addLayout(t.layout, want)
	d.addElements(t.layout, contents, want, elements)
	return d, nil
}

// commit sends d as one transaction, and reads back what it changed.
func (t *Table) commit(d *difference, want target) error {
	if err := t.reader.addFollowers(d, want.Layout); err != nil {
		return err
	}
	if err := t.writer.commit(d); err != nil {
		return err
	}
	if d.changesLayout() {
		if err := t.confirmLayout(d.changed, want); err != nil {
			return err
		}
	}
	return t.reader.confirmAll(d.elements)
}

func (t *Table) confirmLayout(changed parts, want target) error {
	layout, err := t.reader.readBack(t.layout, changed)
	if err != nil {
		return err
	}
	t.layout = layout
	if !layout.canBecome(want.Layout) {
		return fmt.Errorf("not read back as written: %s", wholeTable)
	}
	rest := &difference{}
	rest.addLayout(layout, want)
	if !rest.empty() {
		return fmt.Errorf("not read back as written: %s", rest)
	}
	return nil
}

// Exists reports whether the table is in the kernel.
func (t *Table) Exists() (bool, error) {
	l, err := t.reader.readLayout()
	return err == nil && l.exists, err
}

// Remove deletes the table, if it is there.
func (t *Table) Remove() error {
	t.settle(nil, target{}, 0)
	return unlessAbsent(t.writer.commit(&difference{before: []step{deleteTable}}))
}

// Close releases the sockets. The rules stay in force.
func (t *Table) Close() {
	t.reader.Close()
	t.writer.conn.Close()
	t.Events().close()
}
