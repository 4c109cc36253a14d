package dhcpd

import (
	"hash/maphash"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// senderLimit sheds a flood from one MAC before it is parsed, in fixed memory.
// Two MACs that share a slot only reset each other's count.
type senderLimit [1024]struct {
	mac    spec.MAC
	count  uint16
	second time.Duration
}

const messagesPerSecond = 100

var limitSeed = maphash.MakeSeed()

func (l *senderLimit) allow(mac spec.MAC, now time.Duration) bool {
	slot := &l[maphash.Comparable(limitSeed, mac)%uint64(len(l))]
	if second := now.Truncate(time.Second); slot.mac != mac || slot.second != second {
		slot.mac, slot.second, slot.count = mac, second, 0
	}
	if slot.count == messagesPerSecond {
		return false
	}
	slot.count++
	return true
}
