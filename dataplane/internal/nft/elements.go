package nft

import (
	"fmt"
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
}

func diffElements(have ruleset.Elements, want *ruleset.Set) elementChange {
	return elementChange{set: want, remove: missingFrom(want.Elements, have), add: missingFrom(have, want.Elements)}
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
		elements[i] = nftables.SetElement{Key: []byte(key[:length]), KeyEnd: []byte(key[length:]), Val: []byte(values[key])}
	}
	return elements
}

// confirm reads back the elements that c touched.
func (r *Reader) confirm(c elementChange) error {
	touched := slices.Concat(c.remove, c.add)
	read := func() (ruleset.Elements, error) { return r.lookUp(c.set.Name, touched) }
	if c.set.Interval || len(touched) > maxLookups {
		read = func() (ruleset.Elements, error) { return r.elements(c.set.Name) }
	}
	have, err := read()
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

func inSet(name string) nfnl.Attrs { return inTable().WithText(unix.NFTA_SET_ELEM_LIST_SET, name) }

func (r *Reader) elements(set string) (ruleset.Elements, error) {
	found := ruleset.Elements{}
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
			data := func(kind uint16) nfnl.Attrs { return e.Get(kind).Get(unix.NFTA_DATA_VALUE) }
			key := ruleset.Key(data(unix.NFTA_SET_ELEM_KEY)) + ruleset.Key(data(nftables.NFTA_SET_ELEM_KEY_END))
			elements[key] = ruleset.Value(data(unix.NFTA_SET_ELEM_DATA))
		}
	}
}
