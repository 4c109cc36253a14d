package foreign

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file decodes a legacy table: one array of entries, in which a chain is an offset.
// The layouts are those of the kernel's include/uapi/linux/netfilter_ipv4/ip_tables.h and its IPv6 twin.

// entryLayout is where a family's entry has the fields that are not at the same place in both.
type entryLayout struct {
	addressLength     int
	flags, inversions int
	offsets           int // of the target, then of the next entry
	counters          int
	size              int // before the matches

	flagGoto, flagsUnknown byte
}

var entryLayouts = map[spec.Family]entryLayout{
	spec.IPv4: {addressLength: 4, flags: 82, inversions: 83, offsets: 88, counters: 96, size: 112, flagGoto: 2, flagsUnknown: 1},
	spec.IPv6: {addressLength: 16, flags: 131, inversions: 132, offsets: 140, counters: 152, size: 168, flagGoto: 4, flagsUnknown: 2},
}

// The bits that invert an entry's tests.
const (
	invertIn          = 0x01
	invertOut         = 0x02
	invertSource      = 0x08
	invertDestination = 0x10
	invertProtocol    = 0x40
)

// The verdicts of the standard target. Any other is an offset to jump to.
const (
	legacyDrop   = -1
	legacyAccept = -2
	legacyReturn = -5
)

// extensionHeader starts each match and target.
type extensionHeader struct {
	Size     uint16
	Name     [29]byte
	Revision uint8
}

// extension is a match or a target.
type extension struct {
	name     string
	revision uint64
	data     []byte
}

// entry is one rule of a legacy table.
type entry struct {
	offset  int
	header  []byte
	matches []extension
	target  extension
}

var errMalformed = errors.New("an entry is malformed")

var legacyPriorities = map[string]nftables.ChainPriority{
	"raw": *nftables.ChainPriorityRaw, "mangle": *nftables.ChainPriorityMangle, "nat": *nftables.ChainPriorityNATDest, "security": *nftables.ChainPrioritySecurity,
}

var builtinChains = [...]string{Prerouting: "PREROUTING", Input: "INPUT", Forward: "FORWARD", Output: "OUTPUT", Postrouting: "POSTROUTING"}

// splitEntries also zeroes the counters in blob, so that two readings of the same rules are equal.
func (l entryLayout) splitEntries(blob []byte) (entries []entry, err error) {
	for offset := 0; offset < len(blob); {
		rest := blob[offset:]
		if len(rest) < l.size {
			return nil, errMalformed
		}
		targetAt := int(binary.NativeEndian.Uint16(rest[l.offsets:]))
		size := int(binary.NativeEndian.Uint16(rest[l.offsets+2:]))
		if targetAt < l.size || size <= targetAt || size > len(rest) {
			return nil, errMalformed
		}
		extensions, err := splitExtensions(rest[l.size:size])
		if err != nil {
			return nil, err
		}
		clear(rest[l.counters:l.size])
		last := len(extensions) - 1
		entries = append(entries, entry{offset, rest[:l.size], extensions[:last], extensions[last]})
		offset += size
	}
	return entries, nil
}

func splitExtensions(b []byte) (extensions []extension, err error) {
	for len(b) > 0 {
		var header extensionHeader
		start, err := binary.Decode(b, binary.NativeEndian, &header)
		if err != nil || int(header.Size) < start || int(header.Size) > len(b) {
			return nil, errMalformed
		}
		extensions = append(extensions, extension{unix.ByteSliceToString(header.Name[:]), uint64(header.Revision), b[start:header.Size]})
		b = b[header.Size:]
	}
	return extensions, nil
}

// decode returns the table's built-in chains.
func (t LegacyTable) decode(info *legacyInfo, entries []entry) (base []*Chain) {
	chains := map[int]*Chain{} // by the offset of their first rule
	policies := map[int]bool{} // the offsets of the built-in chains' last rules
	for hook, name := range builtinChains {
		if info.ValidHooks&(1<<hook) != 0 {
			c := &Chain{Table: t.String(), Name: name, Hook: Hook(hook), Priority: t.priorityAt(Hook(hook)), IsNAT: t.Name == "nat", family: t.Family}
			chains[int(info.FirstEntry[hook])] = c
			policies[int(info.LastEntry[hook])] = true
			base = append(base, c)
		}
	}
	// A user's chain follows an entry that holds its name.
	for i := 1; i < len(entries); i++ {
		if before := entries[i-1].target; before.name == "ERROR" {
			chains[entries[i].offset] = &Chain{Table: t.String(), Name: unix.ByteSliceToString(before.data)}
		}
	}

	current := &Chain{}
	for _, e := range entries {
		if c := chains[e.offset]; c != nil {
			current = c
		}
		r, matters := t.action(e, chains)
		switch {
		case policies[e.offset]:
			current.DropPolicy = r.action == drop
		case matters:
			r.tests = t.tests(e)
			current.rules = append(current.rules, r)
		}
	}
	return base
}

func (t LegacyTable) priorityAt(hook Hook) nftables.ChainPriority {
	if t.Name == "nat" && (hook == Input || hook == Postrouting) {
		return *nftables.ChainPriorityNATSource
	}
	return legacyPriorities[t.Name]
}

func (t LegacyTable) action(e entry, chains map[int]*Chain) (r rule, matters bool) {
	if e.target.name != "" {
		return xtTarget(e.target.name, nfprotos[t.Family], e.target.revision, e.target.data)
	}
	layout := entryLayouts[t.Family]
	verdict := int(int32(binary.NativeEndian.Uint32(padded(e.target.data, 4))))
	switch {
	case verdict == legacyDrop:
		return rule{action: drop}, true
	case verdict == legacyAccept:
		return rule{action: accept}, true
	case verdict == legacyReturn:
		return rule{action: back}, true
	case chains[verdict] == nil: // a rule without a target "jumps" to the next one
		return rule{}, false
	case e.header[layout.flags]&layout.flagGoto != 0:
		return rule{action: goTo, chain: chains[verdict]}, true
	default:
		return rule{action: jump, chain: chains[verdict]}, true
	}
}

func (t LegacyTable) tests(e entry) (tests []test) {
	layout := entryLayouts[t.Family]
	inverted := func(bit byte) bool { return e.header[layout.inversions]&bit != 0 }
	add := func(v value, want, mask []byte, inversion byte) {
		if slices.Max(mask) != 0 {
			want = constant(want).masked(mask, nil)(nil)
			tests = append(tests, v.masked(mask, nil).equals(want).invertedIf(inverted(inversion)))
		}
	}

	// The source, the destination and their masks; then the same for the links; then the protocol.
	header := bytes.NewBuffer(e.header)
	addresses := slices.Collect(slices.Chunk(header.Next(4*layout.addressLength), layout.addressLength))
	links := slices.Collect(slices.Chunk(header.Next(4*unix.IFNAMSIZ), unix.IFNAMSIZ))
	add(sourceAddress, addresses[0], addresses[2], invertSource)
	add(destinationAddress, addresses[1], addresses[3], invertDestination)
	add(inName, links[0], links[2], invertIn)
	add(outName, links[1], links[3], invertOut)
	if number := binary.NativeEndian.Uint16(header.Next(2)); number != 0 {
		add(protocol, []byte{byte(number)}, []byte{0xff}, invertProtocol)
	}

	if e.header[layout.flags]&layout.flagsUnknown != 0 {
		tests = append(tests, always(maybe))
	}
	for _, m := range e.matches {
		tests = append(tests, xtMatch(m.name, nfprotos[t.Family], m.revision, m.data))
	}
	return tests
}
