package spec

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The limits are checked before all else, because they bound the other checks' work.
// Each list's own is in the table of kinds. Other packages size things by these.
const (
	// MaxBytes is the largest spec, as a request or as a file.
	MaxBytes = 32 << 20
	// MaxPortPairs is how many ports can be forwarded. One that takes both protocols counts twice.
	MaxPortPairs = 131072
	// MaxStaticNATs is how many static NATs a gateway can have.
	MaxStaticNATs = 65536

	// maxSourceEntries bounds what the forwards' sources put in the kernel, and so the time of one transaction.
	maxSourceEntries = 1 << 22
)

// size is how much of each limit a spec uses.
type size struct {
	resources int
	weights   [kindCount]int
	bytes     int

	sourceEntries int
}

// checkLengths refuses a list that is too long before any of its elements is looked at.
func checkLengths(src *pb.Spec) error {
	var lengths size
	for kind := range kindCount {
		lengths.weights[kind] = kind.countIn(src)
	}
	if lengths.check() == nil {
		return nil
	}
	// The error names every list that is over its limit, also one that is so only by weight.
	for kind, info := range kinds {
		if info.weigh != nil && lengths.weights[kind] <= info.limit {
			lengths.weights[kind] = 0
			for _, message := range Kind(kind).messagesIn(src) {
				lengths.weights[kind] += info.weigh(message)
			}
		}
	}
	return lengths.check()
}

// sizeAfter returns the size of the spec that the write leads to, or an error if that is over a limit.
func (w *write) sizeAfter() (size, error) {
	s := w.base.size
	for _, r := range w.gone {
		s.count(r.Info().Kind, r.Info().Source, -1)
	}
	for _, d := range w.drafts {
		s.count(d.Kind, d.source, +1)
	}
	return s, s.check()
}

func (s *size) count(kind Kind, message proto.Message, sign int) {
	if message == nil {
		return
	}
	weight := 1
	if weigh := kinds[kind].weigh; weigh != nil {
		weight = weigh(message)
	}
	s.resources += sign
	s.weights[kind] += sign * weight
	s.bytes += sign * (protowire.SizeTag(specFields[kind].Number()) + protowire.SizeBytes(proto.Size(message)))
}

func (s *size) check() error {
	var over findings
	check := func(field string, n, limit int, unit string) {
		if n > limit {
			over.refuse(fieldPlace(field), "has %d %s, and the limit is %d", n, unit, limit)
		}
	}
	for kind := range kindCount {
		if kind.IsList() {
			check(kind.String(), s.weights[kind], kinds[kind].limit, kinds[kind].unit)
		}
	}
	if over.total == 0 {
		// Updates could otherwise grow a spec that can no longer be sent whole.
		check(specPath, s.bytes, MaxBytes, "bytes")
	}
	return over.err()
}

// portPairs weighs a forward. One with a bad value counts as one pair.
func portPairs(message proto.Message) int {
	f := message.(*pb.Forward)
	protocols, protocolErr := parsePortProtocols(f.GetProtocol())
	ports, portsErr := parsePorts(f.GetPublicPort())
	if protocolErr != nil || portsErr != nil {
		return 1
	}
	return len(protocols) * ports.Len()
}

// checkSourceEntries comes after parsing, since sources are counted once they are merged.
// An earlier release may have stored a spec that is over this limit, so only growth is refused.
func (d *Delta) checkSourceEntries() error {
	entries := d.New.size.sourceEntries
	var over findings
	if entries > max(maxSourceEntries, d.Old.size.sourceEntries) {
		over.refuse(fieldPlace(KindForward.String()),
			"has sources that come to %d entries, and the limit is %d; a firewall rule can hold a list that many forwards share", entries, maxSourceEntries)
	}
	return over.err()
}

func (d *Delta) countSourceEntries() {
	for old, next := range EditsOf[*Forward](d) {
		d.New.size.sourceEntries += next.sourceEntries() - old.sourceEntries()
	}
}

// sourceEntries is one for each protocol, block of ports and source prefix. f may be nil.
func (f *Forward) sourceEntries() int {
	if f == nil || f.Sources == nil {
		return 0
	}
	return len(f.Protocols) * len(f.PublicPorts.Blocks()) * len(f.Sources.Prefixes())
}
