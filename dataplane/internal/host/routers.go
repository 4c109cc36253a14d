package host

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
)

const routersInterval = 2 * time.Second

// routerWatch finds the routers that the kernel has asked for in vain. It sends nothing
// while they answer: the traffic that they carry keeps their neighbour entries fresh.
type routerWatch struct {
	routers []plan.Router
	silent  map[plan.Router]bool
	readAt  time.Time
}

// SilentRouters has these routers watched from now on, and returns those that do not answer.
func (h *Host) SilentRouters(routers []plan.Router) []plan.Router {
	w := &h.routers
	w.routers = routers
	return slices.DeleteFunc(slices.Clone(routers), func(r plan.Router) bool { return !w.silent[r] })
}

// changed reports whether a router has fallen silent, or answers again. It looks only now and then.
func (w *routerWatch) changed() bool {
	if len(w.routers) == 0 || time.Since(w.readAt) < routersInterval {
		return false
	}
	w.readAt = time.Now()
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return false
	}
	defer conn.Close()

	before := w.silent
	w.silent = map[plan.Router]bool{}
	for _, r := range w.routers {
		state := neighbourState(conn, r)
		undecided := state == unix.NUD_NONE || state == unix.NUD_INCOMPLETE
		if state == unix.NUD_FAILED || undecided && before[r] {
			w.silent[r] = true
			askAgain(conn, r)
		}
	}
	return !maps.Equal(w.silent, before)
}

// neighbourState is NUD_NONE if the kernel has no entry.
func neighbourState(conn *netlink.Conn, r plan.Router) uint16 {
	replies, err := conn.Execute(neighbourMessage(unix.RTM_GETNEIGH, 0, r, 0))
	if err != nil || len(replies) == 0 {
		return unix.NUD_NONE
	}
	var entry unix.NdMsg
	_, _ = binary.Decode(replies[0].Data, binary.NativeEndian, &entry) // a short one leaves NUD_NONE
	return entry.State
}

// askAgain does what a packet for the router would, so that its return shows even if the hosts have given up.
func askAgain(conn *netlink.Conn, r plan.Router) {
	_, _ = conn.Execute(neighbourMessage(unix.RTM_NEWNEIGH, netlink.Create|netlink.Acknowledge, r, unix.NTF_USE)) // the next poll tries again
}

func neighbourMessage(kind netlink.HeaderType, flags netlink.HeaderFlags, r plan.Router, entryFlags uint8) netlink.Message {
	entry := unix.NdMsg{Family: unix.AF_INET, Ifindex: int32(r.Link), Flags: entryFlags}
	if r.Addr.Is6() {
		entry.Family = unix.AF_INET6
	}
	// Neither can fail for a struct and an address.
	data, _ := binary.Append(nil, binary.NativeEndian, entry)
	destination, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NDA_DST, Data: r.Addr.AsSlice()}})
	return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: append(data, destination...)}
}
