package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// This file decodes the pages of bbolt's file format 2, whose numbers are in the machine's byte order.

var native = binary.NativeEndian

type pageID uint64

const (
	firstDataPage pageID = 2 // after the two meta pages

	pageHeaderLen   = 16 // its id, kind, number of elements, and number of further pages
	elementLen      = 16
	bucketHeaderLen = 16 // its root page, or 0 if that follows in line; and a counter

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketFlag   = 0x01 // of a leaf's element

	metaMagic   = 0xed0cdaed
	metaVersion = 2
)

var (
	errCutShort  = errors.New("it is cut short")
	errMalformed = errors.New("a page is malformed")
)

// meta is a meta page. Transactions write the two in turn.
type meta struct {
	Magic, Version, PageSize, _ uint32
	Root                        pageID
	_                           uint64
	Freelist, End               pageID
	Transaction                 uint64
	Checksum                    uint64 // FNV-1a of the rest
}

// readMeta returns nil if the page is damaged.
func readMeta(file io.ReaderAt, offset int64) *meta {
	var m meta
	encoded := make([]byte, binary.Size(m))
	if _, err := file.ReadAt(encoded, offset+pageHeaderLen); err != nil {
		return nil
	}
	_, _ = binary.Decode(encoded, native, &m) // cannot fail: it has the size
	hash := fnv.New64a()
	hash.Write(encoded[:len(encoded)-8])
	if m.Magic != metaMagic || m.Version != metaVersion || m.Checksum != hash.Sum64() || m.PageSize < 1024 {
		return nil
	}
	return &m
}

// pages reads a file's pages.
type pages struct {
	file     io.ReaderAt
	pageSize int64
	end      pageID
	metas    [2]*meta
}

func newPages(file io.ReaderAt, size int64) *pages {
	p := &pages{file: file, pageSize: int64(os.Getpagesize())}
	p.metas[0] = readMeta(file, 0)
	if p.metas[0] != nil {
		p.pageSize = int64(p.metas[0].PageSize)
	}
	p.metas[1] = readMeta(file, p.pageSize)
	p.end = pageID(size / p.pageSize)
	return p
}

// newestMeta returns nil unless the two meta pages are those of two transactions in a row.
func (p *pages) newestMeta() *meta {
	even, odd := p.metas[0], p.metas[1]
	switch {
	case even == nil || odd == nil || even.Transaction%2 != 0:
		return nil
	case even.Transaction == odd.Transaction+1:
		return even
	case odd.Transaction == even.Transaction+1:
		return odd
	default:
		return nil
	}
}

// page is a page, with any further ones that it runs on into.
type page []byte

func (p page) id() pageID      { return pageID(native.Uint64(p)) }
func (p page) kind() uint16    { return native.Uint16(p[8:]) }
func (p page) count() int      { return int(native.Uint16(p[10:])) }
func (p page) further() pageID { return pageID(native.Uint32(p[12:])) }

func (p *pages) read(id pageID) (page, error) {
	first, err := p.readRun(id, 1)
	switch {
	case err != nil:
		return nil, err
	case first.id() != id || id < firstDataPage:
		return nil, fmt.Errorf("page %d is damaged", id)
	case first.further() == 0:
		return first, nil
	default:
		return p.readRun(id, 1+first.further())
	}
}

func (p *pages) readRun(first, count pageID) (page, error) {
	if first >= p.end || count > p.end-first {
		return nil, errCutShort
	}
	run := make(page, int64(count)*p.pageSize)
	_, err := p.file.ReadAt(run, int64(first)*p.pageSize)
	return run, err
}

// element is an entry of a branch or a leaf.
type element struct {
	key   []byte
	child pageID // in a branch
	value []byte // in a leaf
	flags uint32 // likewise
}

// elements expects the keys and values to follow the elements without a gap, as bbolt
// writes them. So a damaged count or length shows, even in a file that has no seal.
func (p page) elements() ([]element, error) {
	if len(p) < pageHeaderLen || p.kind() != branchPage && p.kind() != leafPage {
		return nil, errMalformed
	}
	next := int64(pageHeaderLen + p.count()*elementLen)
	if next > int64(len(p)) {
		return nil, errMalformed
	}
	elements := make([]element, p.count())
	for i := range elements {
		e := &elements[i]
		at := pageHeaderLen + i*elementLen
		field := func(n int) int64 { return int64(native.Uint32(p[at+4*n:])) }
		var offset, keyLen, valueLen int64
		if p.kind() == branchPage {
			offset, keyLen = field(0), field(1)
			e.child = pageID(native.Uint64(p[at+8:]))
		} else {
			offset, keyLen, valueLen = field(1), field(2), field(3)
			e.flags = uint32(field(0))
		}
		if int64(at)+offset != next || next+keyLen+valueLen > int64(len(p)) {
			return nil, errMalformed
		}
		e.key = p[next:][:keyLen]
		e.value = p[next+keyLen:][:valueLen]
		next += keyLen + valueLen
	}
	return elements, nil
}

// freePages returns what a freelist names, in order.
func (p page) freePages() (free []pageID, ok bool) {
	const countFollows = 0xffff
	list := p[pageHeaderLen:]
	count := uint64(p.count())
	if count == countFollows {
		count = native.Uint64(list)
		list = list[8:]
	}
	if p.kind() != freelistPage || count > uint64(len(list)/8) {
		return nil, false
	}
	for i := range count {
		free = append(free, pageID(native.Uint64(list[8*i:])))
	}
	return free, true
}
