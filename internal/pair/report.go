package pair

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// This file translates to and from the wire. pair.proto describes the fields.

// report is what a member says about itself.
type report struct {
	session, version             string
	isActive, isElected, isReady bool
	rank                         uint32
	holdsAddresses, isFenced     bool
	servesAlone, missesFlows     bool

	lacks           []string
	lacksGeneration uint64
	macs            []spec.MAC

	lineage         store.Lineage
	confirmBy       time.Time
	refusal         string
	standbyIsInSync bool
	leasesBehind    int
}

func (s situation) encodeReport() *wire.WatchResponse {
	r := &wire.WatchResponse{
		Session: s.session, Version: s.version, Active: s.phase != standby, Elected: s.election == master, Rank: s.rank(),
		Ready: s.isReady() && !s.isLeaving, HoldsAddresses: s.fence.HoldsAddresses, Fenced: s.fence.IsUp,
		Lacks: s.lacks, LacksGeneration: s.lacksGeneration, Lineage: encodeLineage(s.lineage), Refusal: s.refusal,
		StandbyInSync: s.phase != standby && s.isInSync(), LeasesBehind: uint64(s.leasesBehind),
		ServesAlone: s.unfitSpec != nil, MissesFlows: s.missesFlows,
	}
	for _, mac := range s.macs {
		r.Macs = append(r.Macs, mac[:])
	}
	if s.lineage.Unconfirmed && !s.confirmBy.IsZero() {
		r.ConfirmWithin = durationpb.New(s.confirmBy.Sub(s.time))
	}
	return r
}

func decodeReport(w *wire.WatchResponse, now time.Time) report {
	r := report{
		session: w.GetSession(), version: w.GetVersion(), isActive: w.GetActive(), isElected: w.GetElected(), rank: w.GetRank(),
		isReady: w.GetReady(), holdsAddresses: w.GetHoldsAddresses(), isFenced: w.GetFenced(),
		lacks: w.GetLacks(), lacksGeneration: w.GetLacksGeneration(), lineage: decodeLineage(w.GetLineage()), refusal: w.GetRefusal(),
		standbyIsInSync: w.GetStandbyInSync(), leasesBehind: int(w.GetLeasesBehind()),
		servesAlone: w.GetServesAlone(), missesFlows: w.GetMissesFlows(),
	}
	for _, mac := range w.GetMacs() {
		if len(mac) == len(spec.MAC{}) {
			r.macs = append(r.macs, spec.MAC(mac))
		}
	}
	if w.GetConfirmWithin() != nil {
		r.confirmBy = now.Add(w.GetConfirmWithin().AsDuration())
	}
	return r
}

func encodeLineage(l store.Lineage) *wire.Lineage {
	encode := func(m store.Mark) *wire.Mark { return &wire.Mark{Term: m.Term, Generation: m.Generation} }
	w := &wire.Lineage{Generation: l.Generation, Unconfirmed: l.Unconfirmed, Absorbed: encode(l.Absorbed)}
	for _, term := range l.Terms {
		w.Terms = append(w.Terms, encode(term))
	}
	return w
}

func decodeLineage(w *wire.Lineage) store.Lineage {
	decode := func(m *wire.Mark) store.Mark { return store.Mark{Term: m.GetTerm(), Generation: m.GetGeneration()} }
	l := store.Lineage{Generation: w.GetGeneration(), Unconfirmed: w.GetUnconfirmed(), Absorbed: decode(w.GetAbsorbed())}
	for _, term := range w.GetTerms() {
		l.Terms = append(l.Terms, decode(term))
	}
	return l
}
