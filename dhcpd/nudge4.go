package dhcpd

import (
	"crypto/hmac"
	"crypto/md5"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// FORCERENEW (RFC 3203) and its nonce authentication (RFC 6704).
const (
	messageForceRenew  = dhcpv4.MessageType(9)
	optionNonceCapable = dhcpv4.GenericOptionCode(145)

	// The first three bytes of the authentication option.
	protocolNonce    = 3
	algorithmHMACMD5 = 1
	replayByCounter  = 0

	// What its last 16 bytes are.
	carriesNonce  = 1
	carriesDigest = 2
)

// nudge speaks unasked to a host that has to move. DHCPv6 has Reconfigure for that, but only dhcpcd obeys it.
func (r *responder) nudge(now Instant, n lease.Nudge) {
	switch {
	case n.Family != spec.IPv4, r.ignores(n.Host):
	case n.Overdue:
		r.pauseAfterNAK(now, n.Host)
		r.outbox.replies = append(r.outbox.replies, lateNAK{n.Record})
	default:
		r.outbox.replies = append(r.outbox.replies, forceRenew{n.Record})
	}
}

// lateNAK refuses a host's last request, whose answer may have been lost. systemd-networkd
// is then silent for a minute or more, but still listens. A bound client ignores it.
type lateNAK struct{ lease lease.Record }

func (n lateNAK) scope() Scope { return n.lease.Scope }

func (n lateNAK) frames() []frame {
	l := n.lease
	m := newMessage4(netip.AddrFrom4(l.Server), dhcpv4.MessageTypeNak, l.MAC, l.XID)
	m.end()
	return []frame{m.toClient(l.MAC, l.Addr)}
}

// forceRenew makes a host renew at once. It needs the xid of the host's latest request: any other is ignored.
type forceRenew struct{ lease lease.Record }

func (f forceRenew) scope() Scope { return f.lease.Scope }

func (f forceRenew) frames() []frame {
	l := f.lease
	m := newMessage4(netip.AddrFrom4(l.Server), messageForceRenew, l.MAC, l.XID)
	m.setAddress(ciaddrOffset, l.Addr)
	m.endSigned(l.Nonce)
	return []frame{m.toClient(l.MAC, l.Addr)}
}

// endSigned ends the message with a digest. That covers all of it, with its own place zeroed.
func (m *message4) endSigned(key lease.Nonce) {
	m.add(dhcpv4.OptionAuthentication, authentication(carriesDigest, [md5.Size]byte{}))
	digestOffset := len(m.payload) - md5.Size
	m.end()

	digest := hmac.New(md5.New, key[:])
	digest.Write(m.payload)
	copy(m.payload[digestOffset:], digest.Sum(nil))
}

// replayCounter keeps up with the time, so that it also rises across restarts and failovers.
var replayCounter struct {
	sync.Mutex
	last uint64
}

// authentication returns the value of option 90.
func authentication(kind byte, value [16]byte) []byte {
	replayCounter.Lock()
	count := max(replayCounter.last+1, uint64(time.Now().UnixNano()))
	replayCounter.last = count
	replayCounter.Unlock()

	data := []byte{protocolNonce, algorithmHMACMD5, replayByCounter}
	data = binary.BigEndian.AppendUint64(data, count)
	data = append(data, kind)
	return append(data, value[:]...)
}
