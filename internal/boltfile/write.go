package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

const (
	// mapSize is address space, not memory. Each time that bbolt outgrows its map, it copies the whole transaction.
	mapSize = 128 << 20
	// growthStep is how far the file is extended at a time. bbolt's own step would follow the map's size.
	growthStep = 256 << 10
)

// Write stores some changes, all or none, and returns once they are on disk. After an error, they may or may not be.
//
// all returns every record that the file is to hold, the changes included. It is called only if
// the file has to be replaced: it is missing, flawed or of another format, or a write has failed.
func (f *File) Write(changes []Record, all func() ([]Record, error)) error {
	changes = sorted(changes)
	var err error
	if f.mayEdit(changes) {
		err = f.edit(changes)
	} else {
		err = f.replace(all)
	}
	if err == nil {
		f.lastStat, err = os.Stat(f.path)
	}
	if err != nil {
		f.Abandon()
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	return nil
}

// sorted keeps the order of the changes to one key. bbolt splits a page only at the commit, so any other order would take quadratic time.
func sorted(changes []Record) []Record {
	changes = slices.Clone(changes)
	slices.SortStableFunc(changes, func(a, b Record) int { return bytes.Compare(a.Key, b.Key) })
	return changes
}

// Abandon has the next write replace the file.
func (f *File) Abandon() {
	if f.db != nil {
		go f.db.Close() // after a panic, bbolt may hold its lock for good
	}
	f.db = nil
}

func (f *File) edit(changes []Record) error {
	if len(changes) == 0 {
		return nil
	}
	return catchDamage(func() error { return f.commit(changes) })
}

func (f *File) openBolt(path string) (err error) {
	// Only the agent that has locked the state directory writes, so nothing is worth waiting for.
	f.db, err = bolt.Open(path, 0o600, &bolt.Options{FreelistType: bolt.FreelistMapType, InitialMmapSize: mapSize, Timeout: time.Second})
	if err == nil {
		f.db.AllocSize = growthStep
	}
	return err
}

// catchDamage runs f. On a page that has gone bad since it was checked, bbolt
// panics, or reads outside its memory map; catchDamage returns either as an error.
func catchDamage(f func() error) (err error) {
	before := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(before)
	defer func() {
		panicked := recover()
		if panicked != nil {
			err = fmt.Errorf("damaged page: %v", panicked)
		}
	}()
	return f()
}

// commit is one transaction.
func (f *File) commit(changes []Record) error {
	return f.db.Update(func(tx *bolt.Tx) error {
		meta, metaErr := tx.CreateBucketIfNotExists([]byte(metaBucket))
		records, recordsErr := tx.CreateBucketIfNotExists([]byte(recordBucket))
		if err := errors.Join(metaErr, recordsErr); err != nil {
			return err
		}
		for _, r := range changes {
			if err := f.put(records, r); err != nil {
				return err
			}
		}
		f.seal.Transaction = uint64(tx.ID())
		return errors.Join(
			meta.Put([]byte(formatKey), []byte(strconv.Itoa(f.format))),
			meta.Put([]byte(sealKey), f.seal.encode()))
	})
}

func (f *File) put(records *bolt.Bucket, r Record) error {
	f.seal.Sum -= shareOf(r.Key, records.Get(r.Key))
	if r.Value == nil {
		return records.Delete(r.Key)
	}
	stored := withChecksum(r)
	f.seal.Sum += shareOf(r.Key, stored)
	return records.Put(r.Key, stored)
}

// replace writes a draft and renames it, so a crash leaves the old file or the new.
func (f *File) replace(all func() ([]Record, error)) error {
	f.Abandon()
	draft := f.path + ".new"
	_ = os.Remove(draft)   // left by a crash
	defer os.Remove(draft) // or by a failure, on a disk that may be full
	if err := f.openBolt(draft); err != nil {
		return err
	}
	records, err := all()
	if err != nil {
		return err
	}
	f.seal = seal{}
	if err := catchDamage(func() error { return f.commit(sorted(records)) }); err != nil {
		return err
	}

	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := errors.Join(giveToOwner(draft, dir), f.setAside()); err != nil {
		return err
	}
	if err := os.Rename(draft, f.path); err != nil {
		return err
	}
	return dir.Sync()
}

// giveToOwner lets the agent's user read a file that root has written, as `gwagent cleanup` does.
func giveToOwner(path string, dir *os.File) error {
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}

// setAside keeps an unreadable file under another name.
func (f *File) setAside() error {
	if !f.keepAside {
		return nil
	}
	aside := f.path + "." + time.Now().UTC().Format("20060102T150405.000") + ".bad"
	// With a link, a crash never leaves the path missing. Another user's file, or a directory, can only be moved.
	err := os.Link(f.path, aside)
	if errors.Is(err, fs.ErrPermission) {
		err = os.Rename(f.path, aside)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.keepAside = false
	return nil
}
