package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// model is a file, and what it should hold.
type model struct {
	t        testing.TB
	path     string
	file     *File
	records  map[string]string
	replaced int // how often a write has asked for all the records
}

func newModel(t testing.TB) *model {
	m := &model{t: t, path: filepath.Join(t.TempDir(), "test.db")}
	if err := m.open(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gives %v", err)
	}
	t.Cleanup(func() { check(t, m.file.Close()) })
	return m
}

// open takes whatever the file holds as right.
func (m *model) open() (err error) {
	if m.file != nil {
		check(m.t, m.file.Close())
	}
	m.records = map[string]string{}
	m.file, err = Open(m.path, 1, Loaders{1: func(r Record) error {
		m.records[string(r.Key)] = string(r.Value)
		return nil
	}})
	if err != nil {
		clear(m.records)
	}
	return err
}

func (m *model) write(changes ...Record) {
	m.t.Helper()
	for _, r := range changes {
		m.records[string(r.Key)] = string(r.Value)
		if r.Value == nil {
			delete(m.records, string(r.Key))
		}
	}
	check(m.t, m.file.Write(changes, func() (all []Record, _ error) {
		m.replaced++
		for key, value := range m.records {
			all = append(all, Record{[]byte(key), []byte(value)})
		}
		return all, nil
	}))
}

func (m *model) readsBack() {
	m.t.Helper()
	want := m.records
	check(m.t, m.open())
	if !maps.Equal(m.records, want) {
		m.t.Fatalf("%d records read back, and differ from the %d that were written", len(m.records), len(want))
	}
}

func (m *model) content() []byte {
	content, err := os.ReadFile(m.path)
	check(m.t, err)
	return content
}

// someChanges replaces and deletes among so many keys. A few values run over several pages.
func someChanges(random *rand.Rand, count, keys int) (changes []Record) {
	for range count {
		r := Record{Key: fmt.Appendf(nil, "key %03d", random.IntN(keys))}
		switch random.IntN(40) {
		case 0:
			r.Value = fmt.Appendf(nil, "%09000d", random.Int())
		case 1, 2, 3, 4, 5, 6, 7, 8:
		default:
			r.Value = fmt.Appendf(nil, "%080d", random.Int())
		}
		changes = append(changes, r)
	}
	return changes
}

// lived returns a file with a history, whose free pages hold earlier versions of its records.
func lived(t testing.TB, random *rand.Rand, keys int) *model {
	m := newModel(t)
	m.write(someChanges(random, keys, keys)...)
	for range 6 {
		m.write(someChanges(random, 3, keys)...)
	}
	return m
}

func TestASoundFileIsWrittenInPlace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	m := newModel(t)
	for range 100 {
		m.write(someChanges(random, 1+random.IntN(300), 900)...)
		m.readsBack()
	}
	var everything []Record
	for key := range m.records {
		everything = append(everything, Record{Key: []byte(key)})
	}
	m.write(everything...)
	m.readsBack()
	m.write(Record{[]byte("k"), []byte{}})
	m.readsBack()
	if m.replaced != 1 {
		t.Errorf("the file was written whole %d times", m.replaced)
	}
}

// damages returns every flip of a bit near the start of a page, where its structure is; flips
// anywhere else; each page zeroed, and runs of pages overwritten; and the file cut short at, and within, each page.
func damages(random *rand.Rand, content []byte) map[string]func([]byte) []byte {
	all := map[string]func([]byte) []byte{}
	flip := func(bit int) {
		all[fmt.Sprintf("bit %d of byte %d flipped", bit%8, bit/8)] = func(b []byte) []byte {
			b[bit/8] ^= 1 << (bit % 8)
			return b
		}
	}
	size := os.Getpagesize()
	for start := 0; start < len(content); start += size {
		for bit := range 160 * 8 {
			flip(start*8 + bit)
		}
		for range 50 {
			flip(start*8 + random.IntN(size*8))
		}
		all[fmt.Sprint("zeros at ", start)] = func(b []byte) []byte {
			clear(b[start : start+size])
			return b
		}
		for _, fill := range []byte{0, 0xa5} {
			all[fmt.Sprint("three pages of ", fill, " at ", start)] = func(b []byte) []byte {
				copy(b[start:], bytes.Repeat([]byte{fill}, 3*size))
				return b
			}
		}
		for _, end := range []int{start, start + 1 + random.IntN(size-1)} {
			all[fmt.Sprint("cut at ", end)] = func(b []byte) []byte { return b[:end] }
		}
	}
	return all
}

// inUse returns the file without the zeros that it has grown by.
func (m *model) inUse() []byte {
	content := m.content()
	size := os.Getpagesize()
	return content[:(len(bytes.TrimRight(content, "\x00"))+size-1)/size*size]
}

func readImage(image []byte) (records map[string]string, found contents, err error) {
	records = map[string]string{}
	found, err = readAll(bytes.NewReader(image), int64(len(image)), Loaders{1: func(r Record) error {
		records[string(r.Key)] = string(r.Value)
		return nil
	}})
	return records, found, err
}

func TestAfterAnyDamageAFileIsWholeOrUnreadable(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, keys := range []int{3, 120} { // in line, and under a branch
		m := lived(t, random, keys)
		content := m.inUse()
		image := make([]byte, len(content))
		outcomes := map[string]int{}
		for name, damage := range damages(random, content) {
			copy(image, content)
			records, found, err := readImage(damage(image))
			outcomes[fmt.Sprint(err == nil, found.sound)]++
			if err == nil && !maps.Equal(records, m.records) {
				t.Fatalf("with %s, the file reads as whole, but differs", name)
			}
			if found.sound && !bytes.Equal(usedParts(t, image), usedParts(t, content)) {
				boltAgrees(t, name, image)
			}
		}
		if len(outcomes) != 3 {
			t.Errorf("the outcomes are %v, want sound, flawed and unreadable files", outcomes)
		}
	}
}

// usedParts returns the headers of a sound file's pages that are in use, and the whole of its root and its freelist.
func usedParts(t *testing.T, image []byte) (parts []byte) {
	p := newPages(bytes.NewReader(image), int64(len(image)))
	newest := p.newestMeta()
	tree := newTree(p)
	check(t, tree.readRoot(newest.Root))
	check(t, tree.walkBucket(tree.records, func(_, _ []byte) error { return nil }))
	tree.used[newest.Freelist] = true
	for id := range p.end {
		if tree.used[id] {
			parts = append(parts, image[int64(id)*p.pageSize:][:160]...)
		}
	}
	return parts
}

// boltAgrees has bbolt's own check confirm that it could write in the file.
func boltAgrees(t *testing.T, damage string, image []byte) {
	path := filepath.Join(t.TempDir(), "damaged.db")
	check(t, os.WriteFile(path, image, 0o600))
	defer os.Remove(path)
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	check(t, err)
	defer db.Close()
	check(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(recordBucket)).Put([]byte("k"), make([]byte, 5000)) }))
	check(t, db.View(func(tx *bolt.Tx) error {
		for err := range tx.Check() {
			t.Errorf("with %s, the file counts as sound, but bbolt says: %v", damage, err)
		}
		return nil
	}))
}

func TestTheLastWriteSurvivesTheLossOfEitherMetaPage(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	m := newModel(t)
	for range 20 {
		m.write(someChanges(random, 1+random.IntN(50), 200)...)
		for meta := range 2 {
			image := m.content()
			clear(image[meta*os.Getpagesize():][:100])
			records, found, err := readImage(image)
			if err != nil || found.sound || !maps.Equal(records, m.records) {
				t.Fatalf("without meta page %d: %d of %d records, %+v, %v", meta, len(records), len(m.records), found, err)
			}
		}
	}
}

func TestTheLossOfAMetaPageAndItsRootShows(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	m := newModel(t)
	for range 20 {
		m.write(someChanges(random, 2, 3)...)
		for pages := 2; pages < 6; pages++ {
			image := m.content()
			clear(image[os.Getpagesize():][:pages*os.Getpagesize()])
			if records, _, err := readImage(image); err == nil && !maps.Equal(records, m.records) {
				t.Fatalf("without %d pages, the file reads as whole, but differs", pages)
			}
		}
	}
}

// The flips leave the file's time as it was.
func TestAFileThatRotsWhileItIsOpenCrashesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(10, 10))
	size := os.Getpagesize()
	for name, rot := range map[string]func(image []byte, newest *meta, branch pageID){
		"the newer meta page": func(image []byte, newest *meta, _ pageID) { image[int(newest.Transaction%2)*size+40] ^= 1 },
		"the freelist":        func(image []byte, newest *meta, _ pageID) { image[int(newest.Freelist)*size+pageHeaderLen] ^= 4 },
		"a branch, into a circle": func(image []byte, _ *meta, branch pageID) {
			native.PutUint64(image[int(branch)*size+pageHeaderLen+8:], uint64(branch))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := lived(t, random, 120)
			m.readsBack()
			image := m.content()
			tree := newTree(newPages(bytes.NewReader(image), int64(len(image))))
			check(t, tree.readRoot(tree.newestMeta().Root))
			rot(image, tree.newestMeta(), pageID(native.Uint64(tree.records)))
			file, err := os.OpenFile(m.path, os.O_WRONLY, 0)
			check(t, err)
			_, err = file.Write(image)
			check(t, errors.Join(err, file.Close(), os.Chtimes(m.path, m.file.lastStat.ModTime(), m.file.lastStat.ModTime())))

			m.write(Record{[]byte("a first key"), []byte("v")})
			m.readsBack()
		})
	}
}

// writeUnsealed writes as the first release does.
func (m *model) writeUnsealed(changes ...Record) {
	check(m.t, m.file.Close())
	db, err := bolt.Open(m.path, 0o600, nil)
	check(m.t, err)
	defer db.Close()
	check(m.t, db.Update(func(tx *bolt.Tx) error {
		meta, _ := tx.CreateBucketIfNotExists([]byte(metaBucket))
		records, _ := tx.CreateBucketIfNotExists([]byte(recordBucket))
		for _, r := range changes {
			if r.Value != nil {
				m.records[string(r.Key)] = string(r.Value)
				check(m.t, records.Put(r.Key, withChecksum(r)))
			}
		}
		return meta.Put([]byte(formatKey), []byte("1"))
	}))
}

func TestAFileOfTheFirstReleaseIsWholeOrUnreadableToo(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for name, m := range map[string]*model{"never sealed": newModel(t), "after a downgrade": lived(t, random, 60)} {
		for _, count := range []int{60, 2, 2, 2} {
			m.writeUnsealed(someChanges(random, count, 60)...)
		}
		m.readsBack()
		content := m.inUse()
		image := make([]byte, len(content))
		for damageName, damage := range damages(random, content) {
			copy(image, content)
			if records, _, err := readImage(damage(image)); err == nil && !maps.Equal(records, m.records) {
				t.Errorf("%s: with %s, the file reads as whole, but differs", name, damageName)
			}
		}
	}
}

func TestAnUnreadableFileIsLeftAloneAndThenSetAside(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"empty":       func(path string) error { return os.Truncate(path, 0) },
		"cut short":   func(path string) error { return os.Truncate(path, 9000) },
		"text":        func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte("not a database\n"), 5000), 0) },
		"a directory": func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
		"a FIFO":      func(path string) error { return errors.Join(os.Remove(path), unix.Mkfifo(path, 0o600)) },
	} {
		t.Run(name, func(t *testing.T) {
			m := lived(t, rand.New(rand.NewPCG(5, 5)), 100)
			check(t, damage(m.path))
			damaged, err := os.Stat(m.path)
			check(t, err)
			if err := m.open(); !errors.Is(err, ErrUnreadable) {
				t.Fatalf("got %v, want ErrUnreadable", err)
			}

			m.write(Record{[]byte("k"), []byte("v")})
			m.readsBack()
			aside, _ := filepath.Glob(m.path + ".*")
			if len(aside) != 1 {
				t.Fatalf("beside the file are %v", aside)
			}
			kept, err := os.Stat(aside[0])
			check(t, err)
			if !os.SameFile(kept, damaged) || !kept.ModTime().Equal(damaged.ModTime()) {
				t.Error("the file that was set aside is not the damaged one as it was")
			}
		})
	}
}

func TestTheNextWriteMendsAFileThatAnotherProgramHasSpoilt(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"deleted":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, 9000) },
	} {
		t.Run(name, func(t *testing.T) {
			m := lived(t, rand.New(rand.NewPCG(6, 6)), 100)
			check(t, spoil(m.path))
			m.write(Record{[]byte("k"), []byte("v")})
			m.readsBack()
		})
	}
}

func TestAKeyThatRunsOnIntoItsValueShows(t *testing.T) {
	m := newModel(t)
	m.write(Record{[]byte("key"), []byte("value")})
	lengths := func(key, value uint32) []byte { return native.AppendUint32(native.AppendUint32(nil, key), value) }
	image := bytes.ReplaceAll(m.inUse(), append(lengths(3, 9), "key"...), append(lengths(4, 8), "key"...))
	if records, _, err := readImage(image); !errors.Is(err, errRecordsStale) {
		t.Errorf("got %q and %v, want %v", records, err, errRecordsStale)
	}
}

func TestAnotherFormatIsUnreadable(t *testing.T) {
	m := lived(t, rand.New(rand.NewPCG(7, 7)), 3)
	if _, err := Open(m.path, 2, Loaders{2: func(Record) error { return nil }}); !errors.Is(err, ErrUnreadable) {
		t.Fatalf("got %v, want ErrUnreadable", err)
	}
}

// FuzzRead overwrites a stretch of a file. Whatever that holds, the file is whole or unreadable.
func FuzzRead(f *testing.F) {
	m := lived(f, rand.New(rand.NewPCG(8, 8)), 60)
	content := m.inUse()
	for start := 0; start < len(content); start += os.Getpagesize() {
		f.Add(uint32(start), content[(start+os.Getpagesize())%len(content):][:200])
	}
	f.Fuzz(func(t *testing.T, at uint32, junk []byte) {
		image := bytes.Clone(content)
		copy(image[int(at)%len(image):], junk)
		if records, _, err := readImage(image); err == nil && !maps.Equal(records, m.records) {
			t.Error("the file reads as whole, but differs")
		}
	})
}
