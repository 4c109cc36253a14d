package nft

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/mdlayher/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

const (
	// fewKeys is about where a dump of a sized set becomes faster than looking each key up.
	fewKeys = 2000
	// lookupsPerBatch lets the replies, of up to a page each, fit the socket's default buffer.
	lookupsPerBatch = 24
	maxReaders      = 4
)

// readContents reads the elements of every set that packets do not fill.
func (r *Reader) readContents(l *layout) (ruleset.Contents, error) {
	var names []string
	for name, shape := range l.sets {
		if shape.flags&unix.NFT_SET_EVAL == 0 {
			names = append(names, name)
		}
	}
	read := make([]ruleset.Elements, len(names))
	err := r.inParallel(len(names), func(r *Reader, i int) (err error) {
		read[i], err = r.dumpElements(names[i])
		return err
	})
	contents := make(ruleset.Contents, len(names))
	for i, name := range names {
		contents[name] = read[i]
	}
	return contents, err
}

// inParallel runs jobs on a few readers at once, since the kernel takes seconds over a large set.
func (r *Reader) inParallel(jobs int, run func(r *Reader, job int) error) error {
	var taken atomic.Int64
	work := func(r *Reader) error {
		for {
			job := int(taken.Add(1)) - 1
			if job >= jobs {
				return nil
			}
			if err := run(r, job); err != nil {
				return err
			}
		}
	}
	var helpers errgroup.Group
	for range min(jobs, runtime.NumCPU(), maxReaders) - 1 {
		helpers.Go(func() error {
			helper := Reader{conn: nfnl.Conn{Progress: r.conn.Progress}}
			defer helper.Close()
			return work(&helper)
		})
	}
	err := work(r)
	return cmp.Or(helpers.Wait(), err)
}

// confirmAll reads back the elements that the changes touched.
func (r *Reader) confirmAll(changes []elementChange) error {
	var large []elementChange
	for _, c := range changes {
		if c.size() > fewKeys {
			large = append(large, c)
		} else if err := r.confirm(c); err != nil {
			return err
		}
	}
	return r.inParallel(len(large), func(r *Reader, i int) error { return r.confirm(large[i]) })
}

// fillGaps looks up the expected elements that a dump lacks. A hash set without a
// size is resized in the background, and a dump that meets that omits elements.
func (r *Reader) fillGaps(read ruleset.Contents, want *ruleset.Layout, expected ruleset.Contents) error {
	for _, set := range want.Sets {
		if read[set.Name] == nil || set.Size > 0 {
			continue
		}
		if err := r.lookUp(set, missingFrom(read[set.Name], expected[set.Name]), read[set.Name]); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) confirm(c elementChange) error {
	touched := slices.Concat(c.remove, c.add)
	have, err := r.someElements(c.set, touched)
	if err != nil {
		return err
	}
	for _, key := range touched {
		value, present := have[key]
		wanted, isWanted := c.wanted[key]
		if present != isWanted || value != wanted {
			return fmt.Errorf("element %x of set %s does not read back as written", key, c.set.Name)
		}
	}
	return nil
}

// addFollowers extends d to the dynamic sets whose elements go with the keys that it removes.
func (r *Reader) addFollowers(d *difference, want *ruleset.Layout) error {
	for _, follower := range want.Sets {
		if follower.Follows == "" {
			continue
		}
		leader := slices.IndexFunc(d.elements, func(c elementChange) bool { return c.set.Name == follower.Follows })
		if leader < 0 {
			continue
		}
		removed := d.elements[leader].remove
		present, err := r.someElements(follower, removed)
		if err != nil {
			return err
		}
		change := elementChange{set: follower}
		for _, key := range removed {
			if _, ok := present[key]; ok {
				change.remove = append(change.remove, key)
			}
		}
		if change.size() > 0 {
			d.elements = append(d.elements, change)
		}
	}
	return nil
}

// someElements returns at least those of the keys that are in the set.
//
// The kernel resumes a dump by counting from the set's start, so a dump takes
// quadratic time. It is used only where the set's length is known to be modest.
func (r *Reader) someElements(set *ruleset.Set, keys []ruleset.Key) (ruleset.Elements, error) {
	manyOfSizedSet := set.Size > 0 && len(keys) > fewKeys
	allOfShortSet := set.Fixed != nil && len(keys) <= fewKeys
	if manyOfSizedSet || allOfShortSet {
		return r.dumpElements(set.Name)
	}
	found := make(ruleset.Elements, len(keys))
	return found, r.lookUp(set, keys, found)
}

func (r *Reader) dumpElements(set string) (ruleset.Elements, error) {
	found := ruleset.Elements{}
	err := r.get(unix.NFT_MSG_GETSETELEM, netlink.Dump, inSet(set), decodeInto(found))
	if unlessAbsent(err) != nil {
		return nil, fmt.Errorf("read set %s: %w", set, err)
	}
	return found, nil
}

// lookUp adds to found those of the keys that are in the set.
func (r *Reader) lookUp(set *ruleset.Set, keys []ruleset.Key, found ruleset.Elements) error {
	for batch := range slices.Chunk(keys, lookupsPerBatch) {
		requests := make([]nfnl.Request, len(batch))
		for i, key := range batch {
			requests[i] = lookupRequest(set, key)
		}
		for _, err := range r.conn.DoAll(requests, decodeInto(found)) {
			if !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("read an element of set %s: %w", set.Name, err)
			}
		}
	}
	return nil
}

func lookupRequest(set *ruleset.Set, key ruleset.Key) nfnl.Request {
	data, endsInterval := splitKey(set, key)
	element := nfnl.Attrs{}.WithNested(unix.NFTA_SET_ELEM_KEY, nfnl.Attrs{}.With(unix.NFTA_DATA_VALUE, data))
	if endsInterval {
		element = element.WithUint32(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END)
	}
	list := nfnl.Attrs{}.WithNested(unix.NFTA_LIST_ELEM, element)
	return request(unix.NFT_MSG_GETSETELEM, 0, inSet(set.Name).WithNested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, list))
}

func decodeInto(elements ruleset.Elements) func(nfnl.Attrs) {
	return func(message nfnl.Attrs) {
		for _, e := range message.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			elements[keyOf(e)] = valueOf(e)
		}
	}
}

// valueOf gives a verdict that is no goto an empty value, which equals none that is wanted.
func valueOf(element nfnl.Attrs) ruleset.Value {
	data := element.Get(unix.NFTA_SET_ELEM_DATA)
	verdict := data.Get(unix.NFTA_DATA_VERDICT)
	if int32(verdict.Get(unix.NFTA_VERDICT_CODE).Uint()) == unix.NFT_GOTO {
		return ruleset.Value(verdict.Get(unix.NFTA_VERDICT_CHAIN).Text())
	}
	return ruleset.Value(data.Get(unix.NFTA_DATA_VALUE))
}

func keyOf(element nfnl.Attrs) ruleset.Key {
	key := ruleset.Key(element.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE))
	if element.Get(unix.NFTA_SET_ELEM_FLAGS).Uint()&unix.NFT_SET_ELEM_INTERVAL_END != 0 {
		return key + ruleset.IntervalEnd
	}
	return key
}
