package dhcpd

import (
	"errors"
	"slices"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/leasedb"
	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file lets two servers share their leases, as records of the lease file.

// mergeStep is how many leases are merged while clients wait.
const mergeStep = 1000

// SetStandby makes the server one of a pair, and says whether it mirrors the other. A standby that stops
// serving a link withdraws nothing from the hosts, since the other takes over. Call it from where Serve is called.
func (s *Server) SetStandby(standby bool) {
	s.isPaired = true
	s.isStandby = standby
	s.update(func(now Instant) { s.responder.book.Follow(now, standby) })
}

// SetPeer names the other gateway's MACs, which are no impostors when they have the gateway's addresses.
func (s *Server) SetPeer(macs []spec.MAC) { s.responder.peer.Store(&macs) }

func (r *responder) isPeer(mac spec.MAC) bool {
	macs := r.peer.Load()
	return macs != nil && slices.Contains(*macs, mac)
}

// Export returns every lease.
func (s *Server) Export() []boltfile.Record {
	return leasedb.Encode(inspect(s.responder, (*lease.Book).Current), s.clock.epoch())
}

// Share is Export, after which TakeChanges has the changes, until Unshare.
func (s *Server) Share() []boltfile.Record {
	var records []lease.Record
	s.update(func(Instant) { records = s.responder.book.Share() })
	return leasedb.Encode(records, s.clock.epoch())
}

// Unshare stops collecting changes for TakeChanges.
func (s *Server) Unshare() { s.update(func(Instant) { s.responder.book.Unshare() }) }

// Unshared returns how many changes TakeChanges has.
func (s *Server) Unshared() int { return inspect(s.responder, (*lease.Book).Unshared) }

// TakeChanges returns what has changed since it or Share was last called.
func (s *Server) TakeChanges() []boltfile.Record {
	var writes []lease.Write
	s.update(func(Instant) { writes = s.responder.book.TakeChanges() })
	return leasedb.EncodeWrites(writes, s.clock.epoch())
}

// Mirror gives a standby the other's changes or, with whole, all of its leases.
func (s *Server) Mirror(changes []boltfile.Record, whole bool) error {
	writes, err := leasedb.DecodeWrites(changes, s.clock.epoch())
	if err != nil {
		return err
	}
	s.update(func(now Instant) {
		isMirror := s.responder.book.Mirror(now, writes, whole)
		if !isMirror {
			err = errors.New("this gateway is not the standby")
		}
	})
	return err
}

// Merge gives the active what the other has exported. For each host and each address, the later lease stands.
func (s *Server) Merge(exported []boltfile.Record) error {
	writes, err := leasedb.DecodeWrites(exported, s.clock.epoch())
	for some := range slices.Chunk(writes, mergeStep) {
		s.update(func(now Instant) { s.responder.book.Merge(now, some) })
	}
	return err
}
