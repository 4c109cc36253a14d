package wire

import (
	"hash/maphash"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// MessagesPerSecond is the most that one source may send.
const MessagesPerSecond = 100

// Source is a frame's sender, and the host that it speaks for. With both in the
// key, a relay has an allowance for each client, and nobody can spend another's.
type Source struct{ Sender, Client spec.MAC }

// Meter counts the messages of each source, in fixed memory, so that a flood can be shed before it is
// parsed. Two sources that share a slot only reset each other's count. One goroutine may use it.
type Meter [1024]sourceCount

type sourceCount struct {
	Source
	count  uint32
	second int64 // in which it was counted, in Unix time
}

var slotSeed = maphash.MakeSeed()

// Count adds a message, and returns how many its source has sent in this second.
func (m *Meter) Count(source Source, now time.Time) int {
	slot := &m[maphash.Comparable(slotSeed, source)%uint64(len(m))]
	if slot.Source != source || slot.second != now.Unix() {
		*slot = sourceCount{Source: source, second: now.Unix()}
	}
	slot.count++
	return int(slot.count)
}
