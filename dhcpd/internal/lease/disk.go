package lease

import "net/netip"

// recordOf is what the disk should hold for a lease. A name is stored
// only for its owner, so that a restart cannot give it to another.
func (b *Book) recordOf(l *Lease) Record {
	r := l.Record
	if !b.ownsName(l) {
		r.Hostname = ""
	}
	return r
}

// Records returns all that the disk should hold, but for the new leases that are on their way to it.
func (b *Book) Records() []Record {
	records := make([]Record, 0, b.draft.byHost.Len()+len(b.vacancies)+len(b.direct))
	for l := range b.draft.byAddr.Values() {
		records = append(records, b.recordOf(l))
	}
	for _, h := range b.vacancies {
		if h.ended != nil {
			records = append(records, b.recordOf(h.ended))
		}
	}
	for host := range b.direct {
		records = append(records, Record{Host: host})
	}
	return records
}

// store asks for a record to be written, unless a write for its hold is under way. Stored then catches up.
func (b *Book) store(h *hold, r Record) {
	if !h.storing {
		h.storing = true
		b.work.Writes = append(b.work.Writes, Write{Record: r, hold: h})
	}
}

func (b *Book) save(l *Lease) { b.store(b.holds[l.Addr], b.recordOf(l)) }

func (b *Book) erase(addr netip.Addr) {
	b.work.Writes = append(b.work.Writes, Write{Record: Record{Addr: addr}, Delete: true})
}

// testDisk writes a lease again before its host is told to move. If the disk could
// not take the host's next lease, the host would be left with no address.
func (b *Book) testDisk(l *Lease) { b.save(l) }

func (b *Book) diskTested(host Host) bool {
	m := b.moving[host]
	return m != nil && m.diskTested
}

// Stored takes the outcome of one batch of writes, which may be empty. The book repeats no write
// that has failed: after a failure, the next batch that succeeds must have stored all of Records.
func (b *Book) Stored(now Instant, writes []Write, ok bool) {
	if failing := !ok; failing != b.draft.storeFailing {
		b.draft.edit().storeFailing = failing
		b.work.Changed = true
	}
	for _, w := range writes {
		h := w.hold
		if h == nil || b.holds[w.Addr] != h {
			continue
		}
		h.storing = false
		switch {
		case h.kind == claimed && !ok:
			continue // to wake the client would only repeat the write; it asks again by itself
		case h.kind == claimed:
			b.storedClaim(now, h, w.Record)
		case ok:
			b.storedLease(b.LeaseOf(h.host), w.Record)
		}
		b.wake(h.host)
	}
}

func (b *Book) storedClaim(now Instant, h *hold, written Record) {
	r := written
	r.Host = h.host // its network may have been renamed meanwhile
	r.Direct = r.Direct || b.heardDirectly(r.Host)
	// Its request is answered next. Until then, no more than the offer has been promised.
	b.bind(now, r, now.Add(min(r.Term, offerTime)))
	b.holds[r.Addr].promised = now.Add(offerTime)
	b.catchUp(b.LeaseOf(r.Host), written)
}

func (b *Book) storedLease(l *Lease, written Record) {
	l.Term = max(l.Term, written.Term)
	l.nameStored = written.Hostname != ""
	b.noteChange(l.Addr)
	if m := b.moving[l.Host]; m != nil {
		m.diskTested = true
	}
	b.draft.touchLease(l)
	b.catchUp(l, written)
}

// catchUp writes a lease again if it has changed while it was being written.
func (b *Book) catchUp(l *Lease, written Record) {
	if b.recordOf(l) != written {
		b.save(l)
	}
}

// Flush writes what renewals keep only in memory, where a restart would miss it:
// a client ignores a FORCERENEW that lacks its latest transaction id.
func (b *Book) Flush() {
	for l := range b.draft.byHost.Values() {
		if !l.Nonce.IsZero() && l.renewed.get() != 0 {
			b.save(l)
		}
	}
}
