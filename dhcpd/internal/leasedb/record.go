package leasedb

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
)

// header starts a stored value, big-endian. The network's name follows it, and then the host's.
// Released agents have written this layout, so a change to it is a new format.
type header struct {
	Serial     uint64
	MAC        spec.MAC
	Since      int64  // Unix nanoseconds
	Term       uint32 // seconds
	XID        uint32
	Server     [4]byte
	Flags      uint8
	Nonce      lease.Nonce
	NetworkLen uint8
}

const (
	flagIgnoresT1 = 1 << iota
	flagDirect
	flagRevoked
)

// directStem starts the key of a record that has no address, and makes it longer than any. The MAC and the network's name follow.
const directStem = "heard directly/"

func keyOf(r lease.Record) []byte {
	if !r.Addr.IsValid() {
		return slices.Concat([]byte(directStem), r.MAC[:], []byte(r.Network))
	}
	return r.Addr.AsSlice()
}

func encode(r lease.Record, epoch time.Time) []byte {
	if !r.Addr.IsValid() {
		return []byte{}
	}
	h := header{
		Serial:     r.Serial,
		MAC:        r.MAC,
		Since:      epoch.UnixNano() + int64(r.Since),
		Term:       uint32(r.Term / time.Second),
		XID:        r.XID,
		Server:     r.Server,
		Nonce:      r.Nonce,
		NetworkLen: uint8(len(r.Network)),
	}
	if r.IgnoresT1 {
		h.Flags |= flagIgnoresT1
	}
	if r.Direct {
		h.Flags |= flagDirect
	}
	if r.Revoked {
		h.Flags |= flagRevoked
	}
	value, _ := binary.Append(nil, binary.BigEndian, h) // cannot fail: its size is fixed
	value = append(value, r.Network...)
	return append(value, r.Hostname...)
}

func decode(stored boltfile.Record, epoch time.Time) (lease.Record, error) {
	if host, ok := bytes.CutPrefix(stored.Key, []byte(directStem)); ok && len(host) > len(spec.MAC{}) {
		scope := lease.Scope{Network: spec.Name(host[len(spec.MAC{}):]), Family: spec.IPv4}
		return lease.Record{Host: lease.Host{Scope: scope, MAC: spec.MAC(host)}}, nil
	}
	var h header
	addr, isAddr := netip.AddrFromSlice(stored.Key)
	headerLen, err := binary.Decode(stored.Value, binary.BigEndian, &h)
	if !isAddr || err != nil || len(stored.Value) < headerLen+int(h.NetworkLen) {
		return lease.Record{}, fmt.Errorf("record %x is not a lease", stored.Key)
	}
	names := string(stored.Value[headerLen:])
	network, hostname := names[:h.NetworkLen], names[h.NetworkLen:]
	return lease.Record{
		Host: lease.Host{Scope: lease.Scope{Network: spec.Name(network), Family: spec.FamilyOf(addr)}, MAC: h.MAC},
		Client: lease.Client{
			Hostname: hostname, XID: h.XID, Server: h.Server, Nonce: h.Nonce,
			IgnoresT1: h.Flags&flagIgnoresT1 != 0, Direct: h.Flags&flagDirect != 0,
		},
		Addr:    addr,
		Serial:  h.Serial,
		Revoked: h.Flags&flagRevoked != 0,
		Since:   lease.Instant(h.Since - epoch.UnixNano()),
		Term:    time.Duration(h.Term) * time.Second,
	}, nil
}

// Encode returns leases as the file has them. epoch is the time of day of instant zero.
func Encode(records []lease.Record, epoch time.Time) []boltfile.Record {
	encoded := make([]boltfile.Record, len(records))
	for i, r := range records {
		encoded[i] = boltfile.Record{Key: keyOf(r), Value: encode(r, epoch)}
	}
	return encoded
}

// EncodeWrites is Encode for changes.
func EncodeWrites(writes []lease.Write, epoch time.Time) []boltfile.Record {
	changes := make([]boltfile.Record, len(writes))
	for i, w := range writes {
		changes[i].Key = keyOf(w.Record)
		if !w.Delete {
			changes[i].Value = encode(w.Record, epoch)
		}
	}
	return changes
}

// DecodeWrites reads what either has returned.
func DecodeWrites(changes []boltfile.Record, epoch time.Time) (writes []lease.Write, err error) {
	writes = make([]lease.Write, len(changes))
	for i, change := range changes {
		if addr, isAddr := netip.AddrFromSlice(change.Key); isAddr && change.Value == nil {
			writes[i] = lease.Write{Record: lease.Record{Addr: addr}, Delete: true}
			continue
		}
		writes[i].Record, err = decode(change, epoch)
		if err != nil {
			return nil, err
		}
	}
	return writes, nil
}
