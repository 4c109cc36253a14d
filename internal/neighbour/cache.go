package neighbour

import (
	"encoding/binary"
	"net/netip"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// Cache is the kernel's neighbour cache. Its zero value is ready, and any goroutine may use it.
// What it cannot read counts as absent, since every caller has to do without an entry anyway.
type Cache struct {
	mu   sync.Mutex
	conn *netlink.Conn
}

// Entry is what the kernel knows of one address. Its zero value is no entry.
type Entry struct {
	Link int
	Addr netip.Addr
	MAC  spec.MAC // zero unless it is resolved, and on a link that has none

	state uint16
}

// Resolved reports whether a packet for the address would leave at once.
func (e Entry) Resolved() bool { return e.state&^(unix.NUD_INCOMPLETE|unix.NUD_FAILED) != 0 }

// Unresolved reports whether the kernel has asked for the address, and has had no answer.
func (e Entry) Unresolved() bool { return e.state&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) != 0 }

// Get returns the entry of an address on a link.
func (c *Cache) Get(link int, addr netip.Addr) Entry {
	for _, entry := range c.execute(unix.RTM_GETNEIGH, 0, requestFor(link, addr, 0)) {
		return entry
	}
	return Entry{}
}

// All returns the entries of every link.
func (c *Cache) All() []Entry {
	return c.execute(unix.RTM_GETNEIGH, netlink.Dump, make([]byte, unix.SizeofNdMsg))
}

// Resolve has the kernel ask for an address, as a packet for it would.
func (c *Cache) Resolve(link int, addr netip.Addr) {
	c.execute(unix.RTM_NEWNEIGH, netlink.Create|netlink.Acknowledge, requestFor(link, addr, unix.NTF_USE))
}

// Close releases the socket, until the cache is used again.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hangUp()
}

func (c *Cache) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

func (c *Cache) execute(kind netlink.HeaderType, flags netlink.HeaderFlags, request []byte) (entries []Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil {
		conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
		if err != nil {
			return nil
		}
		c.conn = conn
	}
	replies, err := c.conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: request})
	if err != nil && flags == netlink.Dump {
		c.hangUp() // the rest of it would be in the next request's way
	}
	for _, reply := range replies {
		if reply.Header.Type == unix.RTM_NEWNEIGH {
			entries = append(entries, decodeEntry(reply.Data))
		}
	}
	return entries
}

func requestFor(link int, addr netip.Addr, flags uint8) []byte {
	header := unix.NdMsg{Family: unix.AF_INET, Ifindex: int32(link), Flags: flags}
	if addr.Is6() {
		header.Family = unix.AF_INET6
	}
	// Neither can fail for a struct and an address.
	request, _ := binary.Append(nil, binary.NativeEndian, header)
	destination, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NDA_DST, Data: addr.AsSlice()}})
	return append(request, destination...)
}

func decodeEntry(message []byte) Entry {
	var header unix.NdMsg
	headerLen, _ := binary.Decode(message, binary.NativeEndian, &header)
	attributes, _ := netlink.UnmarshalAttributes(message[headerLen:])
	entry := Entry{Link: int(header.Ifindex), state: header.State}
	for _, a := range attributes {
		if a.Type == unix.NDA_DST {
			entry.Addr, _ = netip.AddrFromSlice(a.Data)
		}
		if a.Type == unix.NDA_LLADDR && len(a.Data) == len(entry.MAC) {
			entry.MAC = spec.MAC(a.Data)
		}
	}
	return entry
}
