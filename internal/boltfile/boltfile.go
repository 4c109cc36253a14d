// Package boltfile keeps records in a bbolt file, on a disk that it does not trust.
//
// bbolt checks only its two meta pages. Other damage makes it panic, loop or return
// stale records, and after a failed sync nobody knows what the disk holds. So:
//
//   - A file is read by this package's own code, which checks every offset (pages.go, read.go).
//   - Each record has a checksum, and each transaction a seal over them all (seal.go).
//   - bbolt writes only in a file that is sound to its last pointer (recheck.go). Any other
//     is replaced whole, from what the caller has in memory (write.go).
package boltfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// ErrUnreadable means that a file is damaged, out of reach, or of a format that this version does not know.
var ErrUnreadable = errors.New("unreadable")

// A file has two buckets.
const (
	metaBucket   = "meta"
	recordBucket = "records"

	// The keys in metaBucket.
	formatKey = "format"
	sealKey   = "seal"
)

// File is a file of records. One goroutine may use it at a time.
type File struct {
	path   string
	format int // that it is written in

	lastStat fs.FileInfo // the file as it was last read or written, if it was
	db       *bolt.DB    // nil if the next write has to replace the file
	seal     seal        // of the last transaction

	keepAside bool // what is at path could not be read
}

// Record is a key and its value. Writing a nil value deletes the key.
type Record struct{ Key, Value []byte }

// Loaders has a function that loads a record, for each format that can be read.
type Loaders map[int]func(Record) error

// Open passes each record of the file at path to its format's loader, in key order. It changes nothing on disk.
//
// The error wraps fs.ErrNotExist or ErrUnreadable, and whatever was loaded must then be
// thrown away. The File is usable all the same: its first Write makes a new one.
func Open(path string, format int, loaders Loaders) (*File, error) {
	f := &File{path: path, format: format}
	err := f.read(loaders)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	return f, f.Reject(err)
}

// Reject gives up on what the file holds, and returns an error that wraps ErrUnreadable.
// The next Write keeps it under a name that ends in ".bad".
func (f *File) Reject(why error) error {
	f.Abandon()
	f.lastStat = nil
	f.keepAside = true
	return fmt.Errorf("%s is %w: %w", f.path, ErrUnreadable, why)
}

func (f *File) read(loaders Loaders) error {
	file, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK, 0) // which a FIFO cannot hold up
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	found, err := readAll(file, info.Size(), loaders)
	if err != nil {
		return err
	}
	f.lastStat = info
	if found.sound && found.format == f.format {
		f.seal = seal{found.transaction, found.sum}
		_ = catchDamage(func() error { return f.openBolt(f.path) }) // on a read-only disk, the first write says why not
	}
	return nil
}

// Writable returns why no write can succeed, as on a read-only file system. It writes nothing.
func (f *File) Writable() error {
	dir := filepath.Dir(f.path)
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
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
