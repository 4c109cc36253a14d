package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync/atomic"

	"github.com/vishvananda/netlink"
)

// HostLink is the name of every host's one link.
const HostLink = "eth0"

// firstPortIndex keeps the two ends of a veth from sharing an index. When they
// do, the kernel takes up to a second to notice the carrier.
const firstPortIndex = 1 << 20

// Switch is an Ethernet segment: a bridge in a namespace of its own.
type Switch struct {
	namespace *Namespace
	bridge    *netlink.Bridge
	ports     atomic.Int32
}

// Namespace returns the namespace of the bridge, where a test can make it lose frames.
func (s *Switch) Namespace() *Namespace { return s.namespace }

// Host is a machine with one link.
type Host struct {
	*Namespace
	MAC net.HardwareAddr
}

// AddSwitch adds a segment with nothing plugged in.
func (l *Lab) AddSwitch() (*Switch, error) {
	n, err := l.addNamespace()
	if err != nil {
		return nil, err
	}
	bridge := &netlink.Bridge{
		LinkAttrs:         netlink.LinkAttrs{Name: "bridge", Flags: net.FlagUp},
		MulticastSnooping: new(false),
	}
	if err := n.Netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("create a bridge: %w", err)
	}
	// A switch filters nothing, and these hooks would cost each frame more than the gateway does.
	for _, tables := range []string{"iptables", "ip6tables", "arptables"} {
		if err := n.SetSysctl("net/bridge/bridge-nf-call-"+tables, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return &Switch{namespace: n, bridge: bridge}, nil
}

// AddHost adds a host to a segment. Its link is up and has no address.
func (l *Lab) AddHost(s *Switch, mac net.HardwareAddr) (*Host, error) {
	n, err := l.addNamespace()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.Plug(n, HostLink, mac), n.SetUp(HostLink)); err != nil {
		return nil, err
	}
	return &Host{Namespace: n, MAC: mac}, nil
}

// Plug gives n a link to the switch. The link is down.
func (s *Switch) Plug(n *Namespace, link string, mac net.HardwareAddr) error {
	number := int(s.ports.Add(1))
	port := netlink.NewVeth(netlink.NewLinkAttrs())
	port.Name = fmt.Sprint("port", number)
	port.Index = firstPortIndex + number
	port.Flags = net.FlagUp
	port.MasterIndex = s.bridge.Index
	port.PeerName = link
	port.PeerHardwareAddr = mac
	port.PeerNamespace = netlink.NsFd(n.file.Fd())
	if err := s.namespace.Netlink.LinkAdd(port); err != nil {
		return fmt.Errorf("plug in %s: %w", link, err)
	}
	return nil
}
