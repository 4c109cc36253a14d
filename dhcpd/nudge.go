package dhcpd

import (
	"bytes"
	"crypto/hmac"
	"crypto/md5"
	"encoding/binary"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// FORCERENEW (RFC 3203) and its nonce authentication (RFC 6704).
const (
	messageForceRenew  = dhcpv4.MessageType(9)
	optionNonceCapable = dhcpv4.GenericOptionCode(145)

	protocolNonce, algorithmHMACMD5, replayByCounter = 3, 1, 0
	carriesNonce, carriesDigest                      = 1, 2
)

var noNonce [16]byte

// replayCounter starts from the time, so that it keeps rising across restarts.
var replayCounter atomic.Uint64

func authentication(kind byte, value [16]byte) dhcpv4.Option {
	replayCounter.CompareAndSwap(0, uint64(time.Now().UnixNano()))
	b := binary.BigEndian.AppendUint64([]byte{protocolNonce, algorithmHMACMD5, replayByCounter}, replayCounter.Add(1))
	return dhcpv4.OptGeneric(dhcpv4.OptionAuthentication, append(append(b, kind), value[:]...))
}

func (s *Server) nudge(nudge lease.Nudge) {
	if l := s.links[nudge.Scope]; l != nil && nudge.Family == spec.IPv4 {
		if nudge.Overdue {
			s.pause(nudge.Host)
		}
		s.outbox = append(s.outbox, func() { l.sendAll([]frame{nudge4(nudge)}) })
	}
}

// nudge4 speaks unasked, with the xid of the host's latest request: any other is ignored.
func nudge4(nudge lease.Nudge) frame {
	server := netip.AddrFrom4(nudge.Server)
	if nudge.Overdue {
		// After one lost renewal, systemd-networkd is silent for a minute or
		// more, but still listens for the answer. A bound client ignores this.
		return toClient(server, nudge.MAC, nudge.Addr, newMessage4(server, dhcpv4.MessageTypeNak, nudge.MAC, nudge.XID).ToBytes())
	}

	m := newMessage4(server, messageForceRenew, nudge.MAC, nudge.XID)
	m.ClientIPAddr = nudge.Addr.AsSlice()
	blank := authentication(carriesDigest, [16]byte{})
	m.UpdateOption(blank)
	payload := m.ToBytes()

	// The digest covers the whole message, with its own place zeroed.
	mac := hmac.New(md5.New, nudge.Nonce[:])
	mac.Write(payload)
	option := blank.Value.ToBytes()
	copy(payload[bytes.Index(payload, option)+len(option)-md5.Size:], mac.Sum(nil))
	return toClient(server, nudge.MAC, nudge.Addr, payload)
}
