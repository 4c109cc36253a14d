package boltfile

import (
	"bytes"
	"os"
	"slices"
)

// A file can go bad after it has been read. This file checks, before each write, the little that bbolt is about to rely on.

// Changed reports whether another program has deleted, replaced or edited the file since it was last read or written.
func (f *File) Changed() bool {
	if f.lastStat == nil {
		return false
	}
	now, err := os.Stat(f.path)
	return err != nil || !os.SameFile(now, f.lastStat) || now.Size() != f.lastStat.Size() || !now.ModTime().Equal(f.lastStat.ModTime())
}

// mayEdit reports whether bbolt would start from the last transaction, and find its way to each of the changes, which are sorted.
func (f *File) mayEdit(changes []Record) bool {
	if f.db == nil || f.Changed() {
		return false
	}
	file, err := os.Open(f.path)
	if err != nil {
		return false
	}
	defer file.Close()
	p := newPages(file, f.lastStat.Size())
	newest := p.newestMeta()
	if newest == nil || newest.Transaction != f.seal.Transaction {
		return false
	}
	t := newTree(p)
	if err := t.readRoot(newest.Root); err != nil {
		return false
	}
	if t.flawed || t.seal != f.seal || len(t.records) < bucketHeaderLen {
		return false
	}
	root := pageID(native.Uint64(t.records))
	return root == 0 || t.leadsToLeaves(root, changes)
}

// leadsToLeaves is false if the branches go round in circles, which would overflow bbolt's stack.
func (t *tree) leadsToLeaves(id pageID, changes []Record) bool {
	header := make(page, pageHeaderLen)
	if _, err := t.file.ReadAt(header, int64(id)*t.pageSize); err != nil || header.kind() == leafPage {
		return err == nil && header.id() == id
	}
	branch, err := t.use(id)
	if err != nil {
		return false
	}
	elements, err := branch.elements()
	for i, e := range slices.Backward(elements) {
		first, _ := slices.BinarySearchFunc(changes, e.key, func(r Record, key []byte) int { return bytes.Compare(r.Key, key) })
		if i == 0 {
			first = 0 // it also takes the keys below its own
		}
		if first < len(changes) && !t.leadsToLeaves(e.child, changes[first:]) {
			return false
		}
		changes = changes[:first]
	}
	return err == nil
}
