package lease

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	storeFile   = "leases.db"
	storeFormat = 1
)

// Clock relates the book's instants to the wall clock, for storage and display.
type Clock struct {
	Now  func() Instant
	Wall func() time.Time
}

// SystemClock returns a clock whose instants count from about now, and are never zero.
func SystemClock() Clock {
	start := time.Now().Add(-time.Second)
	return Clock{Now: func() Instant { return Instant(time.Since(start)) }, Wall: time.Now}
}

// Epoch returns what the wall clock, as it is set now, would have shown at instant zero.
func (c Clock) Epoch() time.Time { return c.Wall().Round(0).Add(-time.Duration(c.Now())) }

// Store is the lease file. It is keyed by address, so that it cannot hold two holders.
type Store struct {
	file  *boltfile.File
	dir   string
	clock Clock

	// Damage is why the file that was there has been set aside.
	Damage error
}

// OpenStore opens the lease file and returns its records. A damaged one gives way to a blank one.
func OpenStore(stateDir string, clock Clock) (*Store, []Record, error) {
	path, epoch := filepath.Join(stateDir, storeFile), clock.Epoch()
	var records []Record
	file, err := boltfile.Open(path, storeFormat, func(stored boltfile.Record) error {
		r, err := decode(stored, epoch)
		records = append(records, r)
		return err
	})
	switch {
	case errors.Is(err, boltfile.ErrUnreadable):
		return &Store{boltfile.Blank(path, storeFormat), stateDir, clock, err}, nil, nil
	case err != nil:
		return nil, nil, err
	default:
		return &Store{file: file, dir: stateDir, clock: clock}, records, nil
	}
}

// Write commits the writes, all or none, and returns once they are on disk.
func (s *Store) Write(writes []Write) error {
	if s.diskIsFull() {
		return fmt.Errorf("%s: %w", s.dir, unix.ENOSPC)
	}
	records, epoch := make([]boltfile.Record, len(writes)), s.clock.Epoch()
	for i, w := range writes {
		if records[i].Key = w.Addr.AsSlice(); !w.Delete {
			records[i].Value = encode(w.Record, epoch)
		}
	}
	return s.file.Write(records...)
}

// On a full disk the file still takes the writes that fit its spare pages. Such
// luck must not pass for recovery, or send a host away from its address.
func (s *Store) diskIsFull() bool {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil || disk.Blocks == 0 { // it does not say
		return false
	}
	if unix.Geteuid() == 0 {
		return disk.Bfree == 0
	}
	return disk.Bavail == 0
}

// Close closes the file.
func (s *Store) Close() error { return s.file.Close() }

// header starts a stored value, big-endian. The network's name follows it, and then the host's.
type header struct {
	Serial     uint64
	MAC        spec.MAC
	Since      int64  // Unix nanoseconds
	Term       uint32 // seconds
	XID        uint32
	Server     [4]byte
	IgnoresT1  bool
	Nonce      [16]byte
	NetworkLen uint8
}

func encode(r Record, epoch time.Time) []byte {
	value, _ := binary.Append(nil, binary.BigEndian, header{ // cannot fail: its size is fixed
		Serial: r.Serial, MAC: r.MAC, Since: epoch.UnixNano() + int64(r.Since), Term: uint32(r.Term / time.Second),
		XID: r.XID, Server: r.Server, IgnoresT1: r.IgnoresT1, Nonce: r.Nonce, NetworkLen: uint8(len(r.Network)),
	})
	return append(append(value, r.Network...), r.Hostname...)
}

func decode(stored boltfile.Record, epoch time.Time) (Record, error) {
	var h header
	addr, ok := netip.AddrFromSlice(stored.Key)
	n, err := binary.Decode(stored.Value, binary.BigEndian, &h)
	if !ok || err != nil || len(stored.Value) < n+int(h.NetworkLen) {
		return Record{}, fmt.Errorf("record %x is not a lease", stored.Key)
	}
	names := string(stored.Value[n:])
	return Record{
		Host:   Host{Scope{spec.Name(names[:h.NetworkLen]), spec.FamilyOf(addr)}, h.MAC},
		Client: Client{Hostname: names[h.NetworkLen:], XID: h.XID, Server: h.Server, IgnoresT1: h.IgnoresT1, Nonce: h.Nonce},
		Addr:   addr,
		Serial: h.Serial,
		Since:  Instant(h.Since - epoch.UnixNano()),
		Term:   time.Duration(h.Term) * time.Second,
	}, nil
}
