package lab

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"strings"
)

// Answer is what a service tells each caller about the call, as it arrived.
type Answer struct {
	// Name says which service answered.
	Name string
	// From is the caller.
	From netip.AddrPort
	// To is the address that was called. For UDP it is the one that the service is bound to.
	To netip.AddrPort
}

// Serve answers every TCP connection or UDP datagram with an Answer, until it
// is closed. A TCP service then echoes what it is sent.
func (n *Namespace) Serve(name, network, address string) (io.Closer, error) {
	if strings.HasPrefix(network, "udp") {
		conn, err := n.ListenPacket(network, address)
		if err == nil {
			go serveDatagrams(name, conn)
		}
		return conn, err
	}
	listener, err := n.Listen(network, address)
	if err == nil {
		go serveStreams(name, listener)
	}
	return listener, err
}

// The services drop write errors: a caller that got no answer reports that itself.

func serveDatagrams(name string, conn net.PacketConn) {
	for {
		_, from, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(answer(name, from, conn.LocalAddr()), from)
	}
}

func serveStreams(name string, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = conn.Write(answer(name, conn.RemoteAddr(), conn.LocalAddr()))
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func answer(name string, from, to net.Addr) []byte {
	b, _ := json.Marshal(Answer{name, netip.MustParseAddrPort(from.String()), netip.MustParseAddrPort(to.String())})
	return b
}

// Call makes one call to a service. It fails at ctx's deadline.
func (n *Namespace) Call(ctx context.Context, network, address string) (Answer, error) {
	conn, err := n.Dial(ctx, network, address)
	if err != nil {
		return Answer{}, err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		return Answer{}, err
	}
	return Ask(conn)
}

// Ask gets the Answer from a new connection to a service, and leaves it open.
func Ask(conn net.Conn) (Answer, error) {
	if _, datagram := conn.(*net.UDPConn); datagram {
		if _, err := conn.Write([]byte("?")); err != nil {
			return Answer{}, err
		}
	}
	var a Answer
	err := json.NewDecoder(conn).Decode(&a)
	return a, err
}
