// Package boltfile keeps checksummed records in a bbolt file that carries a
// format version. It tells a damaged file from a missing one, and never writes
// to a file that it could not read whole.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// ErrUnreadable means that a file is damaged, or of a format that this version does not know.
var ErrUnreadable = errors.New("unreadable")

var (
	metaBucket, recordBucket = []byte("meta"), []byte("records")
	versionKey               = []byte("format")
)

// File is an open file of records.
type File struct {
	path    string
	version int
	db      *bolt.DB // nil until the file exists
}

// Record is a key and its value. Writing a nil value deletes the key.
type Record struct{ Key, Value []byte }

// Blank returns a file with no records, which its first Write puts on disk. A
// file that is at path by then is kept, under a name that ends in ".bad".
func Blank(path string, version int) *File { return &File{path: path, version: version} }

// Open opens the file at path and passes each record to load, in key order. An
// error from load makes the file unreadable. A missing file is a blank one.
func Open(path string, version int, load func(Record) error) (*File, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Blank(path, version), nil
	}
	if err != nil {
		return nil, err
	}
	var db *bolt.DB
	err = guard(func() error {
		if err := read(path, info.Size(), version, load); err != nil {
			return err
		}
		db, err = open(path, false)
		return err
	})
	if errno := syscall.Errno(0); errors.As(err, &errno) && errno != syscall.EIO && errno != syscall.EINVAL {
		return nil, fmt.Errorf("open %s: %w", path, err) // such as a permission: no fault of the file
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", path, ErrUnreadable, err)
	}
	return &File{path, version, db}, nil
}

func open(path string, readOnly bool) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{ReadOnly: readOnly, FreelistType: bolt.FreelistMapType})
}

// guard turns the panics and faults with which bbolt meets a damaged page into errors.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("damaged page: %v", r)
		}
	}()
	return f()
}

func read(path string, size int64, version int, load func(Record) error) error {
	if size == 0 {
		return errors.New("it is empty")
	}
	db, err := open(path, true)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > size {
			return errors.New("it is cut short")
		}
		meta, records := tx.Bucket(metaBucket), tx.Bucket(recordBucket)
		if meta == nil || records == nil {
			return errors.New("it is not one of the agent's files")
		}
		if format := string(meta.Get(versionKey)); format != strconv.Itoa(version) {
			return fmt.Errorf("it has format %q, and this version reads format %d", format, version)
		}
		return records.ForEach(func(key, sealed []byte) error {
			value := sealed[:max(0, len(sealed)-crc32.Size)]
			if !bytes.Equal(sealed[len(value):], checksum(key, value)) {
				return fmt.Errorf("record %q fails its checksum", key)
			}
			return load(Record{key, value})
		})
	})
}

// bbolt checks only its own root pages, so each record gets a checksum of ours.
func checksum(key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))
}

// create makes the file appear whole or not at all, so that an empty one means damage.
func (f *File) create(records []Record) error {
	draft := f.path + ".new"
	_ = os.Remove(draft) // left by a crash
	db, err := open(draft, false)
	if err != nil {
		return fmt.Errorf("create %s: %w", f.path, err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		if _, err := tx.CreateBucket(recordBucket); err != nil {
			return err
		}
		return errors.Join(meta.Put(versionKey, []byte(strconv.Itoa(f.version))), put(tx, records))
	})
	if err == nil {
		err = replace(f.path, draft)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("create %s: %w", f.path, err), db.Close())
	}
	f.db = db
	return nil
}

func replace(path, draft string) error {
	aside := path + "." + time.Now().UTC().Format("20060102T150405.000") + ".bad"
	if err := os.Link(path, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Write stores the records, all or none, and returns once they are on disk.
func (f *File) Write(records ...Record) error {
	if f.db == nil {
		return f.create(records)
	}
	return f.db.Update(func(tx *bolt.Tx) error { return put(tx, records) })
}

func put(tx *bolt.Tx, records []Record) (err error) {
	bucket := tx.Bucket(recordBucket)
	for _, r := range records {
		if r.Value == nil {
			err = bucket.Delete(r.Key)
		} else {
			err = bucket.Put(r.Key, append(r.Value[:len(r.Value):len(r.Value)], checksum(r.Key, r.Value)...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close closes the file.
func (f *File) Close() error {
	if f.db == nil {
		return nil
	}
	return f.db.Close()
}
