package host

import (
	"math"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// FenceTime is the lifetime of the agent's addresses while they are fenced.
const FenceTime = 3 * time.Second

// Fence holds the agent's addresses. While it is up they expire unless they are renewed, so
// the kernel takes them from an agent that has died or frozen. Any goroutine may use it.
type Fence struct {
	isPaired bool

	mu      sync.Mutex
	rtnl    *netlink.Handle
	held    map[plan.Address]heldAddress
	expires time.Time // zero while the fence is down
}

type heldAddress struct {
	link     plan.Link
	isPublic bool
}

func newFence(isPaired bool) (*Fence, error) {
	rtnl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	return &Fence{isPaired: isPaired, rtnl: rtnl, held: map[plan.Address]heldAddress{}}, err
}

// encode gives the address the lifetimes that it is to have now.
func (f *Fence) encode(a plan.Address, on heldAddress) *netlink.Addr {
	addr := &netlink.Addr{IPNet: netipx.PrefixIPNet(a.Prefix), ValidLft: math.MaxUint32}
	if !f.expires.IsZero() {
		addr.ValidLft = int(FenceTime / time.Second)
	}
	addr.PreferedLft = addr.ValidLft
	if a.Prefix.Addr().Is6() {
		addr.Flags = unix.IFA_F_NODAD // or it could not be used for a second
	}
	if a.Prefix.Addr().Is6() && f.isPaired && on.isPublic {
		addr.PreferedLft = 0 // so that the gateway's own flows never leave from it
	}
	return addr
}

func (f *Fence) add(a plan.Address, on heldAddress) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.rtnl.AddrAdd(handleOf(on.link), f.encode(a, on))
	if err == nil {
		f.held[a] = on
	}
	return err
}

func (f *Fence) remove(a plan.Address, link plan.Link) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.held, a)
	return f.rtnl.AddrDel(handleOf(link), &netlink.Addr{IPNet: netipx.PrefixIPNet(a.Prefix)})
}

// hold takes all of the agent's addresses that are there, also those that an earlier agent has added.
func (f *Fence) hold(all map[plan.Address]heldAddress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for a, on := range all {
		if _, isKnown := f.held[a]; !isKnown && f.isPaired {
			_ = f.rtnl.AddrReplace(handleOf(on.link), f.encode(a, on)) // that agent may have been unpaired, and set other lifetimes
		}
	}
	f.held = all
}

// Renew gives the addresses another FenceTime if isUp, and otherwise makes them permanent.
// It does nothing once they have expired.
func (f *Fence) Renew(isUp bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hasLapsed() || !isUp && f.expires.IsZero() {
		return
	}
	f.expires = time.Time{}
	if isUp {
		f.expires = time.Now().Add(FenceTime)
	}
	for a, on := range f.held {
		_ = f.rtnl.AddrReplace(handleOf(on.link), f.encode(a, on)) // a pass finds one that has gone, and says why
	}
}

// Reset takes the fence down, and leaves any addresses to expire.
func (f *Fence) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hasLapsed() {
		clear(f.held)
	}
	f.expires = time.Time{}
}

// FenceState is the state of a Fence at one moment.
type FenceState struct {
	IsUp, HasLapsed, HoldsAddresses bool
}

// State returns the fence's current state.
func (f *Fence) State() FenceState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return FenceState{IsUp: !f.expires.IsZero(), HasLapsed: f.hasLapsed(), HoldsAddresses: len(f.held) > 0}
}

func (f *Fence) hasLapsed() bool { return !f.expires.IsZero() && time.Now().After(f.expires) }

// Announce tells the neighbours of every address again.
func (f *Fence) Announce() {
	announcer, err := newAnnouncer()
	if err != nil {
		return
	}
	defer announcer.close()
	f.mu.Lock()
	defer f.mu.Unlock()
	for a, on := range f.held {
		if !f.hasLapsed() {
			_ = announcer.send(on.link, a) // another follows
		}
	}
}

// Fence returns the fence that holds the agent's addresses.
func (h *Host) Fence() *Fence { return h.fence }

// HasLastingAddresses reports whether the machine has an address that an agent has added, and that does not expire.
func (h *Host) HasLastingAddresses() bool {
	dumped, _ := wholeDump(func() ([]netlink.Addr, error) { return h.rtnl.AddrList(nil, netlink.FAMILY_V4) })
	for _, a := range dumped {
		prefix, _ := netipx.FromStdIPNet(a.IPNet)
		if h.ledger.owned[plan.Address{Link: ruleset.Link(a.LinkIndex), Prefix: prefix}] && a.Flags&unix.IFA_F_PERMANENT != 0 {
			return true
		}
	}
	return false
}
