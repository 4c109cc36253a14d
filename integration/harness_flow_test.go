package integration

import (
	"context"
	"crypto/rand"
	"net"
	"net/netip"
	"regexp"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
)

// udpFlow is datagrams from one port to one address: one conntrack entry.
type udpFlow struct {
	host   *host
	packet lab.Packet
}

func (h *host) udpFlow(from, to string) udpFlow {
	return udpFlow{h, lab.Packet{Protocol: udp, From: netip.MustParseAddrPort(from), To: netip.MustParseAddrPort(to)}}
}

// answering is the way back for a datagram that the host received.
func (h *host) answering(received lab.Packet) udpFlow {
	return h.udpFlow(received.To.String(), received.From.String())
}

func (f udpFlow) send() probe {
	f.host.t.Helper()
	return f.host.sendPacket(f.packet)
}

// steady keeps the flow busy until the test ends.
func (f udpFlow) steady() udpFlow {
	f.host.repeat(10*time.Millisecond, func() error { return f.host.Send(f.packet) })
	return f
}

// repeat calls step in the background until stop is called or the test ends.
// An error fails the test. stop returns how often step succeeded.
func (h *host) repeat(interval time.Duration, step func() error) (stop func() int) {
	ctx, cancel := context.WithCancel(h.t.Context())
	done, steps := make(chan struct{}), 0
	go func() {
		defer close(done)
		for tick := time.Tick(interval); ctx.Err() == nil; <-tick {
			if err := step(); err != nil {
				h.t.Errorf("after %d good rounds in the background: %v", steps, err)
				return
			}
			steps++
		}
	}()
	stop = func() int {
		cancel()
		<-done
		return steps
	}
	h.t.Cleanup(func() { stop() })
	return stop
}

// tcpEnd is one end of an open connection, which speaks only when told to.
type tcpEnd struct {
	host *host
	conn net.Conn
}

// session connects the host to an address that leads to a port of the server.
func (h *host) session(address string, server *host, port string) (near, far tcpEnd) {
	h.t.Helper()
	listener, err := server.Listen("tcp", port)
	check(h.t, err)
	defer listener.Close()
	check(h.t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(*patience)))
	dialled, err := h.Dial(patiently(h.t), "tcp", address)
	check(h.t, err)
	h.t.Cleanup(func() { dialled.Close() })
	accepted, err := listener.Accept()
	check(h.t, err)
	h.t.Cleanup(func() { accepted.Close() })
	return tcpEnd{h, dialled}, tcpEnd{server, accepted}
}

// send returns once a segment is on the wire.
func (e tcpEnd) send() probe {
	e.host.t.Helper()
	p := probe{lab.Packet{Protocol: tcp, Payload: []byte(rand.Text())}}
	_, err := e.conn.Write(p.Payload)
	check(e.host.t, err)
	e.host.receives(p)
	return p
}

var entryID = regexp.MustCompile(`\bid=\d+`)

// entryIDs identifies the conntrack entries that match a filter of the conntrack
// program. An entry that was deleted and made again has another id.
func (gw *gateway) entryIDs(filter ...string) []string {
	gw.t.Helper()
	return entryID.FindAllString(gw.run("conntrack", append([]string{"--dump", "--output", "id"}, filter...)...), -1)
}

// keepsEntry asserts, when its result is called, that the one matching entry is still the same.
func (gw *gateway) keepsEntry(filter ...string) (verify func()) {
	gw.t.Helper()
	before := gw.entryIDs(filter...)
	if len(before) != 1 {
		gw.t.Fatalf("%d conntrack entries match %q, want one", len(before), filter)
	}
	return func() {
		gw.t.Helper()
		equal(gw.t, "the entry of a flow that is not concerned", gw.entryIDs(filter...), before)
	}
}
