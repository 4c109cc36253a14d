package datagram

import (
	"net"
	"slices"
	"testing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestABurstIsReadInOrderAndAnsweredAroundAMessageThatCannotBeSent(t *testing.T) {
	server := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer server.Close()
	client := must(net.DialUDP("udp", nil, server.LocalAddr().(*net.UDPAddr)))
	defer client.Close()
	const burst = 3 * MaxBatch
	for n := range byte(burst) {
		must(client.Write([]byte{n, n, n})) // one more than is read
	}

	socket := must(server.SyscallConn())
	reader := NewReader(socket, 2, 0)
	replies := []Message{{Payload: []byte("to nobody")}}
	for len(replies) <= burst {
		for _, m := range must(reader.Read()) {
			if from := m.Peer.AddrPort(); from.String() != client.LocalAddr().String() {
				t.Fatalf("it came from %s", from)
			}
			replies = append(replies, Message{Peer: m.Peer, Payload: slices.Clone(m.Payload)})
		}
	}
	if Send(socket, replies...) == nil {
		t.Error("the message without an address was sent")
	}
	for n := range byte(burst) {
		buffer := make([]byte, 3)
		reply := buffer[:must(client.Read(buffer))]
		if !slices.Equal(reply, []byte{n, n}) {
			t.Fatalf("reply %d is %v", n, reply)
		}
	}
}
