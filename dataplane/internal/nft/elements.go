package nft

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/ruleset"
)

const (
	// A list of elements is one attribute, whose length has 16 bits. The
	// library truncates a longer one without a word.
	elementsPerMessage = 400

	// Beyond this many, reading elements one by one is slower than a dump.
	maxLookups = 2000
)

// elementChange is how one set's elements have to change. A key whose value changes is in both.
type elementChange struct {
	set         *ruleset.Set
	remove, add []ruleset.Key
	flush       bool // first; then remove is moot
}

func diffElements(have ruleset.Elements, want *ruleset.Set) elementChange {
	c := elementChange{set: want, remove: missingFrom(want.Elements, have), add: missingFrom(have, want.Elements)}
	if want.Interval && !want.Concatenation && c.size() > 0 {
		// Its elements are the starts and ends of ranges, which make sense only together and in order.
		c.flush, c.add = len(have) > 0, slices.Sorted(maps.Keys(want.Elements))
	}
	return c
}

func missingFrom(these, those ruleset.Elements) (keys []ruleset.Key) {
	for key, value := range those {
		if other, ok := these[key]; !ok || other != value {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c elementChange) size() int { return len(c.remove) + len(c.add) }

func (c elementChange) queue(conn *nftables.Conn) error {
	set := definition(c.set)
	if c.flush {
		conn.FlushSet(set)
		c.remove = nil
	}
	for keys := range slices.Chunk(c.remove, elementsPerMessage) {
		if err := conn.SetDeleteElements(set, encode(set, keys, nil)); err != nil {
			return err
		}
	}
	for keys := range slices.Chunk(c.add, elementsPerMessage) {
		if err := conn.SetAddElements(set, encode(set, keys, c.set.Elements)); err != nil {
			return err
		}
	}
	return nil
}

func encode(set *nftables.Set, keys []ruleset.Key, values ruleset.Elements) []nftables.SetElement {
	elements := make([]nftables.SetElement, len(keys))
	for i, key := range keys {
		length := min(len(key), int(set.KeyType.Bytes))
		elements[i] = nftables.SetElement{Key: []byte(key[:length]), Val: []byte(values[key])}
		if rest := key[length:]; rest == ruleset.IntervalEnd {
			elements[i].IntervalEnd = true
		} else {
			elements[i].KeyEnd = []byte(rest)
		}
	}
	return elements
}

// confirm reads back the elements that c touched.
func (r *Reader) confirm(c elementChange) error {
	touched := slices.Concat(c.remove, c.add)
	have, err := r.someElements(c.set, touched)
	if err != nil {
		return err
	}
	for _, key := range touched {
		value, present := have[key]
		if wanted, isWanted := c.set.Elements[key]; present != isWanted || value != wanted {
			return fmt.Errorf("element %x of set %s does not read back as written", key, c.set.Name)
		}
	}
	return nil
}

// someElements returns at least those of the keys that are in the set.
func (r *Reader) someElements(set *ruleset.Set, keys []ruleset.Key) (ruleset.Elements, error) {
	if set.Interval || len(keys) > maxLookups {
		return r.elements(set.Name, len(set.Elements))
	}
	return r.lookUp(set.Name, keys)
}

// follow extends d to the dynamic sets whose elements go with the keys that it removes.
func (r *Reader) follow(d *difference, want *ruleset.Table) error {
	for _, follower := range want.Sets {
		if follower.Follows == "" {
			continue
		}
		var gone []ruleset.Key
		for _, c := range d.elements {
			if c.set.Name == follower.Follows {
				gone = c.remove
			}
		}
		present, err := r.someElements(follower, gone)
		if err != nil {
			return err
		}
		gone = slices.DeleteFunc(slices.Clone(gone), func(key ruleset.Key) bool { _, ok := present[key]; return !ok })
		if len(gone) > 0 {
			d.elements = append(d.elements, elementChange{set: follower, remove: gone})
		}
	}
	return nil
}

func inSet(name string) nfnl.Attrs { return inTable().WithText(unix.NFTA_SET_ELEM_LIST_SET, name) }

func (r *Reader) elements(set string, expected int) (ruleset.Elements, error) {
	found := make(ruleset.Elements, expected)
	if err := r.get(unix.NFT_MSG_GETSETELEM, netlink.Dump, inSet(set), decodeInto(found)); unlessAbsent(err) != nil {
		return nil, fmt.Errorf("read set %s: %w", set, err)
	}
	return found, nil
}

func (r *Reader) lookUp(set string, keys []ruleset.Key) (ruleset.Elements, error) {
	found := ruleset.Elements{}
	for _, key := range keys {
		element := nfnl.Attrs{}.WithNested(unix.NFTA_SET_ELEM_KEY, nfnl.Attrs{}.With(unix.NFTA_DATA_VALUE, []byte(key)))
		request := inSet(set).WithNested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, nfnl.Attrs{}.WithNested(unix.NFTA_LIST_ELEM, element))
		if err := r.get(unix.NFT_MSG_GETSETELEM, 0, request, decodeInto(found)); unlessAbsent(err) != nil {
			return nil, fmt.Errorf("read an element of set %s: %w", set, err)
		}
	}
	return found, nil
}

func decodeInto(elements ruleset.Elements) func(nfnl.Attrs) {
	return func(message nfnl.Attrs) {
		for _, e := range message.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			elements[keyOf(e)] = ruleset.Value(e.Get(unix.NFTA_SET_ELEM_DATA).Get(unix.NFTA_DATA_VALUE))
		}
	}
}

func keyOf(element nfnl.Attrs) ruleset.Key {
	data := func(kind uint16) ruleset.Key { return ruleset.Key(element.Get(kind).Get(unix.NFTA_DATA_VALUE)) }
	if element.Get(unix.NFTA_SET_ELEM_FLAGS).Uint()&unix.NFT_SET_ELEM_INTERVAL_END != 0 {
		return data(unix.NFTA_SET_ELEM_KEY) + ruleset.IntervalEnd
	}
	return data(unix.NFTA_SET_ELEM_KEY) + data(nftables.NFTA_SET_ELEM_KEY_END)
}
