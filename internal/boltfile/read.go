package boltfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
)

var (
	errForeign      = errors.New("it is not one of the agent's files")
	errLastWrite    = errors.New("a meta page is damaged, so its last write may be lost")
	errRecordsStale = errors.New("some of its records are missing or out of date")
)

// contents is what reading a file has shown, besides its records.
type contents struct {
	format      int
	sum         digest
	transaction uint64
	sound       bool // bbolt can write in it as it is
}

// readAll passes the records of the newest transaction to their loader. Without an error, none is missing.
func readAll(file io.ReaderAt, size int64, loaders Loaders) (contents, error) {
	if size == 0 {
		return contents{}, errors.New("it is empty")
	}
	p := newPages(file, size)
	newest := p.newestMeta()
	if newest == nil {
		return readWithoutMeta(p, loaders)
	}

	t := newTree(p)
	if err := t.readRoot(newest.Root); err != nil {
		return contents{}, err
	}
	found, err := t.load(loaders)
	if err != nil {
		return contents{}, err
	}
	// The first release writes no seal, and after a downgrade it leaves an earlier one in place.
	sealed := t.seal.Transaction == newest.Transaction
	free, hasFreelist := t.readFreelist(newest.Freelist)
	if sealed && t.seal.Sum != found.sum || !sealed && hasFreelist && t.hasBadPointer(free, newest.End) {
		return contents{}, errRecordsStale
	}
	found.transaction = newest.Transaction
	found.sound = sealed && !t.flawed && hasFreelist && newest.End <= p.end && slices.Equal(free, t.unusedBelow(newest.End))
	return found, nil
}

// readWithoutMeta looks for the root with the newest seal. bbolt would go by the
// other meta page, and if that is the older one, undo the last write in silence.
func readWithoutMeta(p *pages, loaders Loaders) (contents, error) {
	if p.metas[0] == nil && p.metas[1] == nil {
		return contents{}, errForeign
	}
	var newest *tree
	ambiguous := false
	for id := firstDataPage; id < p.end; id++ {
		t := newTree(p)
		if err := t.readRoot(id); err != nil {
			continue
		}
		switch {
		case newest == nil || t.seal.Transaction > newest.seal.Transaction:
			newest = t
			ambiguous = false
		case t.seal.Transaction == newest.seal.Transaction:
			ambiguous = true
		}
	}
	if newest == nil {
		return contents{}, errForeign
	}
	isLater := func(m *meta) bool { return m != nil && m.Transaction > newest.seal.Transaction }
	if ambiguous || newest.seal == (seal{}) || slices.ContainsFunc(p.metas[:], isLater) {
		return contents{}, errLastWrite
	}
	found, err := newest.load(loaders)
	survivor := cmp.Or(p.metas[0], p.metas[1])
	switch {
	case err != nil:
	case found.sum != newest.seal.Sum:
		err = errRecordsStale
	case survivor.Transaction == newest.seal.Transaction && newest.mayHideLaterRoot(survivor.End):
		err = errLastWrite
	}
	return found, err
}

// mayHideLaterRoot reports whether the damage goes on into the free pages, where a later transaction would have put its root.
func (t *tree) mayHideLaterRoot(end pageID) bool {
	return slices.ContainsFunc(t.unusedBelow(end), func(id pageID) bool {
		p, err := t.readRun(id, 1)
		// Any other may be the middle of a long record, and so have no header.
		return err != nil || id == firstDataPage && p.id() != id || p.id() == 0 && p.kind() == 0
	})
}

// tree is the pages of one transaction, as far as they have been read.
type tree struct {
	*pages
	used   map[pageID]bool
	flawed bool // in a way that loses no record, but would lead bbolt astray

	format  string
	seal    seal
	records []byte // that bucket's header
}

func newTree(p *pages) *tree { return &tree{pages: p, used: map[pageID]bool{}} }

// use reads a page of the tree. To meet one twice would be to go round in circles.
func (t *tree) use(id pageID) (page, error) {
	p, err := t.read(id)
	if err != nil {
		return nil, err
	}
	for part := id; part <= id+p.further(); part++ {
		if t.used[part] {
			return nil, fmt.Errorf("page %d is used twice", part)
		}
		t.used[part] = true
	}
	return p, nil
}

// readRoot reads the page that lists the two buckets, and the first of them.
func (t *tree) readRoot(id pageID) error {
	root, err := t.use(id)
	if err != nil {
		return err
	}
	buckets, err := root.elements()
	if err != nil || len(buckets) != 2 || string(buckets[0].key) != metaBucket || string(buckets[1].key) != recordBucket {
		return errForeign
	}
	t.flawed = buckets[0].flags != bucketFlag || buckets[1].flags != bucketFlag
	t.records = buckets[1].value
	return t.walkBucket(buckets[0].value, func(key, value []byte) error {
		switch string(key) {
		case formatKey:
			t.format = string(value)
		case sealKey:
			t.seal = decodeSeal(value)
		}
		return nil
	})
}

func (t *tree) load(loaders Loaders) (found contents, err error) {
	found.format, _ = strconv.Atoi(t.format)
	load := loaders[found.format]
	if load == nil {
		return found, fmt.Errorf("it has format %.20q, which this version does not read", t.format)
	}
	err = t.walkBucket(t.records, func(key, stored []byte) error {
		r, intact := checkedRecord(key, stored)
		if !intact {
			return fmt.Errorf("record %.80q fails its checksum", key)
		}
		found.sum += shareOf(key, stored)
		return load(r)
	})
	return found, err
}

type visitor func(key, value []byte) error

func (t *tree) walkBucket(bucket []byte, visit visitor) error {
	if len(bucket) < bucketHeaderLen {
		return errMalformed
	}
	if root := pageID(native.Uint64(bucket)); root != 0 {
		_, err := t.walkFrom(root, visit)
		return err
	}
	inline := page(bucket[bucketHeaderLen:])
	if len(inline) > pageHeaderLen && inline.count() == 0 {
		return errMalformed
	}
	if _, err := t.walk(inline, visit); err != nil {
		return err
	}
	t.flawed = t.flawed || inline.id() != 0 || inline.further() != 0
	return nil
}

func (t *tree) walkFrom(id pageID, visit visitor) (firstKey []byte, err error) {
	p, err := t.use(id)
	if err != nil {
		return nil, err
	}
	if p.count() == 0 {
		return nil, errMalformed // bbolt frees a page that empties
	}
	return t.walk(p, visit)
}

func (t *tree) walk(p page, visit visitor) (firstKey []byte, err error) {
	elements, err := p.elements()
	if err != nil || len(elements) == 0 {
		return nil, err
	}
	for _, e := range elements {
		childKey := e.key
		if p.kind() == branchPage {
			childKey, err = t.walkFrom(e.child, visit)
		} else {
			err = visit(e.key, e.value)
		}
		if err != nil {
			return nil, err
		}
		t.flawed = t.flawed || e.flags != 0 || !bytes.Equal(childKey, e.key)
	}
	return elements[0].key, nil
}

func (t *tree) readFreelist(id pageID) (free []pageID, ok bool) {
	p, err := t.use(id)
	if err != nil {
		return nil, false
	}
	return p.freePages()
}

// hasBadPointer checks a file that has no seal. A damaged pointer leads either to a page
// that has been freed, or past a branch, which is then neither used nor free.
func (t *tree) hasBadPointer(free []pageID, end pageID) bool {
	isFree := map[pageID]bool{}
	for _, id := range free {
		if t.used[id] {
			return true
		}
		isFree[id] = true
	}
	for _, id := range t.unusedBelow(min(end, t.end)) {
		if p, err := t.read(id); !isFree[id] && err == nil && p.kind() == branchPage {
			return true
		}
	}
	return false
}

// unusedBelow returns what the freelist should name.
func (t *tree) unusedBelow(end pageID) (unused []pageID) {
	for id := firstDataPage; id < end; id++ {
		if !t.used[id] {
			unused = append(unused, id)
		}
	}
	return unused
}
