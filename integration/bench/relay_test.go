package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

const (
	relayIP = "10.77.0.2"
	// relayWindow keeps a server busy, and fits a socket's default buffer.
	relayWindow = 128
	// Where the fields lie in a DHCP message.
	xidAt, ciaddrAt, yiaddrAt, optionsAt = 4, 12, 16, 240
	// resendAfter is far more than a server needs, and keeps a lost message from stalling a sample.
	resendAfter = time.Second
)

// relay speaks for many hosts, as a DHCP relay agent does. It sends messages that were
// built beforehand, in batches, and hardly parses, to leave the CPU to the server.
type relay struct {
	t        testing.TB
	conn     *net.UDPConn
	xid      uint32
	renewals [][]byte // one for each host that has a lease
}

func newRelay(gw *Gateway) *relay {
	gw.T.Helper()
	conn, err := bareHost(gw, MacB, relayIP).ListenPacket("udp4", relayIP+":67")
	Check(gw.T, err)
	gw.T.Cleanup(func() { conn.Close() })
	r := &relay{t: gw.T, conn: conn.(*net.UDPConn)}
	Check(gw.T, r.conn.SetReadBuffer(4<<20))
	return r
}

func relayed(m lab.Message, host int) []byte {
	return m.With(AsStranger(host), dhcpv4.WithGatewayIP(net.ParseIP(relayIP))).ToBytes()
}

// placeholder stands for an address until the server has named one.
var placeholder = IP("192.0.2.255")

// newcomers builds the messages of count more hosts, and returns a function that takes their leases, at most window at a time.
func (r *relay) newcomers(count int) (boot func(window int)) {
	first := len(r.renewals)
	discovers, requests := make([][]byte, count), make([][]byte, count)
	for i := range count {
		discovers[i] = relayed(lab.Discover(), first+i)
		requests[i] = relayed(lab.Reboot(placeholder).With(lab.ServerID(GatewayIP)), first+i)
		r.renewals = append(r.renewals, relayed(lab.Renew(placeholder, GatewayIP), first+i))
	}
	requestedAt := bytes.Index(requests[0], placeholder.AsSlice())
	return func(window int) {
		r.converse(discovers, window, func(i int, reply []byte) []byte {
			address := reply[yiaddrAt:][:net.IPv4len]
			if messageTypeOf(reply) == dhcpv4.MessageTypeOffer {
				copy(requests[i][requestedAt:], address)
				return requests[i]
			}
			copy(r.renewals[first+i][ciaddrAt:], address)
			return nil
		})
	}
}

// boot takes leases for count more hosts, all at once.
func (r *relay) boot(count int) { r.newcomers(count)(count) }

// fill takes manyLeases leases, at a pace that the server sets.
func (r *relay) fill() *relay {
	r.t.Helper()
	return r.fillTo(manyLeases)
}

func (r *relay) fillTo(leases int) *relay {
	r.t.Helper()
	r.newcomers(leases - len(r.renewals))(relayWindow)
	return r
}

// renew gets an ACK for each of some renewals.
func (r *relay) renew(messages [][]byte) {
	r.converse(messages, relayWindow, func(int, []byte) []byte { return nil })
}

// converse sends each first message, with at most window hosts under way. answer returns a host's next message, or nil if it is done.
func (r *relay) converse(first [][]byte, window int, answer func(host int, reply []byte) []byte) {
	type question struct {
		host    int
		message []byte
	}
	conn := ipv4.NewPacketConn(r.conn)
	server := &net.UDPAddr{IP: GatewayIP.AsSlice(), Port: dhcpv4.ServerPort}
	waiting := map[uint32]question{}
	var out []ipv4.Message
	send := func(q question) { out = append(out, ipv4.Message{Buffers: [][]byte{q.message}, Addr: server}) }
	ask := func(q question) {
		r.xid++
		binary.BigEndian.PutUint32(q.message[xidAt:], r.xid)
		waiting[r.xid] = q
		send(q)
	}
	in := make([]ipv4.Message, min(window, len(first)))
	for i := range in {
		in[i].Buffers = [][]byte{make([]byte, 1500)}
	}

	giveUp := time.Now().Add(*Patience)
	for next := 0; next < len(first) || len(waiting) > 0; {
		for ; next < len(first) && len(waiting) < window; next++ {
			ask(question{next, first[next]})
		}
		for len(out) > 0 {
			sent, err := conn.WriteBatch(out, 0)
			Check(r.t, err)
			out = out[sent:]
		}
		_ = conn.SetReadDeadline(time.Now().Add(resendAfter)) // if the socket is broken, the read says so
		n, err := conn.ReadBatch(in, 0)
		if errors.Is(err, os.ErrDeadlineExceeded) && time.Now().Before(giveUp) {
			for _, q := range waiting {
				send(q)
			}
			continue
		}
		Check(r.t, err)
		for _, m := range in[:n] {
			reply := m.Buffers[0][:m.N]
			xid := binary.BigEndian.Uint32(reply[xidAt:])
			q, isAwaited := waiting[xid]
			if !isAwaited || messageTypeOf(reply) == dhcpv4.MessageTypeNak {
				continue
			}
			delete(waiting, xid)
			if message := answer(q.host, reply); message != nil {
				ask(question{q.host, message})
			}
		}
	}
}

func messageTypeOf(message []byte) dhcpv4.MessageType {
	for i := optionsAt; i+2 < len(message); i += 2 + int(message[i+1]) {
		if message[i] == dhcpv4.OptionDHCPMessageType.Code() {
			return dhcpv4.MessageType(message[i+2])
		}
	}
	return dhcpv4.MessageTypeNone
}
