package boltfile

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// digest is the sum of a file's records' shares. A record's own checksum cannot show that it has
// gone, or that a damaged pointer leads to an earlier version of it. The digest does.
type digest uint64

// seal is written with every transaction. It also lets the newest one be found without the meta pages.
type seal struct {
	Transaction uint64
	Sum         digest
}

func (s seal) encode() []byte {
	encoded, _ := binary.Append(nil, binary.BigEndian, s) // cannot fail: its size is fixed
	return encoded
}

// decodeSeal returns the zero seal for a file that has none, as the first release's do not.
func decodeSeal(encoded []byte) (s seal) {
	_, _ = binary.Decode(encoded, binary.BigEndian, &s)
	return s
}

// withChecksum returns a record's value as it is stored.
func withChecksum(r Record) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(r.Value), r.checksum())
}

func (r Record) checksum() uint32 {
	return crc32.Update(crc32.ChecksumIEEE(r.Key), crc32.IEEETable, r.Value)
}

// checksumIn returns the checksum that ends a stored value.
func checksumIn(stored []byte) uint32 {
	return binary.BigEndian.Uint32(stored[len(stored)-crc32.Size:])
}

// shareOf returns what a record adds to the digest, or 0 if there is none.
// It has the key's length, since the checksum cannot show where the key ends and the value begins.
func shareOf(key, stored []byte) digest {
	if len(stored) < crc32.Size {
		return 0
	}
	return digest(len(key))<<32 | digest(checksumIn(stored))
}

// checkedRecord undoes withChecksum.
func checkedRecord(key, stored []byte) (_ Record, intact bool) {
	r := Record{key, stored[:max(0, len(stored)-crc32.Size)]}
	return r, len(stored) >= crc32.Size && checksumIn(stored) == r.checksum()
}
