// Package leasedb keeps the leases on disk: the file, and the writer that commits to it in batches.
package leasedb

import (
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/boltfile"
)

const (
	// FileName is that of the lease file in the state directory.
	FileName = "leases.db"
	// Format 1 lacks flagDirect, flagRevoked, and the records without an address.
	format = 2
)

// File is the lease file. It is keyed by address, so that it cannot hold two holders of one.
type File struct {
	bolt  *boltfile.File
	dir   string
	epoch func() time.Time

	failure  error // of the last attempt to write
	failedAt time.Time
}

// Open opens the lease file and returns its records. The error says why there are none, and the File is usable all the
// same, as with boltfile.Open. epoch returns the time of day of instant zero, by the wall clock as it is set then.
func Open(stateDir string, epoch func() time.Time) (*File, []lease.Record, error) {
	zero := epoch()
	var records []lease.Record
	load := func(stored boltfile.Record) error {
		r, err := decode(stored, zero)
		records = append(records, r)
		return err
	}
	bolt, err := boltfile.Open(filepath.Join(stateDir, FileName), format, boltfile.Loaders{1: load, format: load})
	if err != nil {
		records = nil
	}
	return &File{bolt: bolt, dir: stateDir, epoch: epoch}, records, err
}

// Commit applies the writes, all or none, and returns once they are on disk. If the
// file has to be made anew, as after any failure, they are applied to what all returns.
func (f *File) Commit(writes []lease.Write, all func() []lease.Record) error {
	if f.failure != nil && time.Since(f.failedAt) < retryInterval {
		return f.failure // an attempt costs every lease, and clients decide how often this is called
	}
	f.failure = f.write(writes, all)
	if f.failure != nil {
		f.failedAt = time.Now()
		f.bolt.Abandon()
	}
	return f.failure
}

func (f *File) write(writes []lease.Write, all func() []lease.Record) error {
	if err := f.bolt.Writable(); err != nil {
		return err
	}
	if f.diskIsFull() {
		return fmt.Errorf("%s: %w", f.dir, unix.ENOSPC)
	}
	zero := f.epoch()
	changes := EncodeWrites(writes, zero)
	return f.bolt.Write(changes, func() ([]boltfile.Record, error) { return append(Encode(all(), zero), changes...), nil })
}

// Image returns the bytes of a lease file that holds the records.
func Image(records []lease.Record, epoch time.Time) ([]byte, error) {
	return boltfile.Image(format, Encode(records, epoch))
}

// diskIsFull is asked before each commit, because on a full disk the file still takes the writes that
// fit its spare pages. Such luck must not pass for recovery, or send a host away from its address.
func (f *File) diskIsFull() bool {
	var disk unix.Statfs_t
	if err := unix.Statfs(f.dir, &disk); err != nil || disk.Blocks == 0 {
		return false // the file system does not say
	}
	if unix.Geteuid() == 0 {
		return disk.Bfree == 0 // root may use the reserved blocks too
	}
	return disk.Bavail == 0
}

// Close closes the file.
func (f *File) Close() error { return f.bolt.Close() }
