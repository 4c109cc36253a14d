// Package nft keeps the agent's nftables table equal to a policy. It commits
// only the difference, in one transaction, and believes only what it reads back.
package nft

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
)

const (
	// A transaction is one datagram, and the replies to it all queue before the
	// first is read. This is only a limit: no memory is set aside.
	socketBuffer = 256 << 20

	// attempts is how often Sync commits before it gives up. The last time, it replaces the table.
	attempts = 3
)

// Table is the agent's table in the kernel. One goroutine may use it at a time.
type Table struct {
	reader Reader
	writer *nftables.Conn

	// inForce was last read back. While the kernel's generation is still
	// readAt, nobody has touched any table, and it need not be read again.
	inForce *ruleset.Policy
	layout  *layout
	readAt  uint64

	foreign Foreign
}

// Result is what a Sync did.
type Result struct {
	Commits int
	// Drift names what was not as this Table had left it or, the first time, not as wanted.
	Drift string
}

// Touched reports whether any table has changed since the last Sync.
func (t *Table) Touched() bool {
	generation, err := t.reader.generation()
	return err != nil || generation != t.readAt
}

// Foreign describes the other tables, as of the last Sync.
func (t *Table) Foreign() Foreign { return t.foreign }

// Sync makes the table match the policy.
func (t *Table) Sync(policy *ruleset.Policy) (result Result, err error) {
	var failure error
	for attempt := 0; ; attempt++ {
		generation, err := t.reader.generation()
		if err != nil {
			return result, err
		}
		var d *difference
		var want *ruleset.Table
		if generation == t.readAt {
			d, want, err = t.diffKnown(policy)
		} else {
			var drift string
			if d, want, drift, err = t.diffRead(policy); attempt == 0 {
				result.Drift = drift
			}
		}
		switch {
		case err != nil:
			t.readAt = 0
			return result, err
		case d.empty():
			t.inForce, t.readAt = policy, generation
			return result, nil
		case attempt == attempts:
			return result, failure
		case attempt == attempts-1:
			if d, err = diff(emptyLayout(), nil, ruleset.Compile(policy)); err != nil {
				return result, err
			}
		}

		// Even a commit that reports an error may have taken effect: only reading tells.
		t.readAt = 0
		result.Commits++
		if err := t.reader.follow(d, want); err != nil {
			return result, err
		}
		if failure = t.commit(d); failure == nil {
			failure = t.confirm(d, want)
		}
		if failure == nil {
			// If anyone else committed meanwhile, Touched says so.
			t.inForce, t.readAt = policy, generation+1
			return result, nil
		}
		if errors.Is(failure, unix.EMSGSIZE) {
			return result, fmt.Errorf("the change does not fit one transaction; in a user namespace, raise net.core.wmem_max: %w", failure)
		}
	}
}

// diffKnown compares the policy with the one in force, without asking the kernel.
func (t *Table) diffKnown(policy *ruleset.Policy) (*difference, *ruleset.Table, error) {
	change, compile := ruleset.Compare(t.inForce, policy), ruleset.Compile
	if change.OnlyForwards {
		compile = ruleset.CompileForwards
	}
	elements := contents{}
	for _, set := range compile(change.Before).Sets {
		elements[set.Name] = set.Elements
	}
	want := compile(change.After)
	if change.OnlyForwards {
		d := &difference{}
		d.setElements(elements, want)
		return d, want, nil
	}
	d, err := diff(t.layout, elements, want)
	return d, want, err
}

// diffRead compares the policy with all that the kernel holds.
func (t *Table) diffRead(policy *ruleset.Policy) (d *difference, want *ruleset.Table, drift string, err error) {
	if t.foreign, err = t.reader.foreign(); err != nil {
		return nil, nil, "", err
	}
	if t.layout, err = t.reader.layout(); err != nil {
		return nil, nil, "", err
	}
	elements := contents{}
	for name, shape := range t.layout.sets {
		if shape.flags&unix.NFT_SET_EVAL == 0 {
			if elements[name], err = t.reader.elements(name, 0); err != nil {
				return nil, nil, "", err
			}
		}
	}

	want = ruleset.Compile(policy)
	if d, err = diff(t.layout, elements, want); err != nil {
		return nil, nil, "", err
	}
	outside := d
	if t.inForce != nil && !d.empty() {
		if outside, err = diff(t.layout, elements, ruleset.Compile(t.inForce)); err != nil {
			return nil, nil, "", err
		}
	}
	return d, want, outside.String(), nil
}

// confirm reads back what d changed.
func (t *Table) confirm(d *difference, want *ruleset.Table) (err error) {
	if len(d.layoutSteps()) > 0 {
		if t.layout, err = t.reader.layout(); err != nil {
			return err
		}
		rest, err := diff(t.layout, nil, want)
		if err != nil {
			return err
		}
		if rest.elements = nil; !rest.empty() {
			return fmt.Errorf("not read back as written: %s", rest)
		}
	}
	var large errgroup.Group
	for _, change := range d.elements {
		if change.size() <= maxLookups {
			err = cmp.Or(err, t.reader.confirm(change))
			continue
		}
		large.Go(func() error { // dumps are slow, and run side by side
			var r Reader
			defer r.Close()
			return r.confirm(change)
		})
	}
	return cmp.Or(large.Wait(), err)
}

func (t *Table) commit(d *difference) (err error) {
	if t.writer == nil {
		// Closing a socket after a delete waits out a grace period, so this one lasts.
		t.writer, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
			return errors.Join(c.SetWriteBuffer(socketBuffer), c.SetReadBuffer(socketBuffer), c.SetOption(netlink.CapAcknowledge, true))
		}))
		if err != nil {
			return fmt.Errorf("dial nftables: %w", err)
		}
	}
	if err = d.queue(t.writer); err == nil {
		err = t.writer.Flush()
	}
	if err != nil {
		t.closeWriter() // unread replies would be taken for those of the next transaction
		return fmt.Errorf("change %s: %w", d, err)
	}
	return nil
}

// Exists reports whether the table is in the kernel.
func (t *Table) Exists() (bool, error) {
	l, err := t.reader.layout()
	return err == nil && l.exists, err
}

// Remove deletes the table, if it is there.
func (t *Table) Remove() error {
	t.inForce, t.readAt = nil, 0
	return t.commit(&difference{before: []step{{"the table", func(c *nftables.Conn) error {
		c.AddTable(table)
		c.DelTable(table)
		return nil
	}}}})
}

// Close releases the sockets. The rules stay in force.
func (t *Table) Close() {
	t.reader.Close()
	t.closeWriter()
}

func (t *Table) closeWriter() {
	if t.writer != nil {
		_ = t.writer.CloseLasting()
		t.writer = nil
	}
}
