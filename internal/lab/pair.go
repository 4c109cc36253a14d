package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
)

// Pair is a lab with room for two machines in the gateway's place. Neither has Public or Public6, which float.
//
//	             wan0 203.0.113.11, 2001:db8::11 [ machine 0 ] lan0
//	Outside ──[ WAN ]                 sync0 192.0.2.1 │             [ LAN ]── hosts
//	                                              [ Sync ]
//	                                  sync0 192.0.2.2 │
//	             wan0 203.0.113.12, 2001:db8::12 [ machine 1 ] lan0
type Pair struct {
	*Lab
	Sync *Switch
}

// Machine is one gateway VM of a Pair, from one boot until it loses power.
type Machine struct{ *Namespace }

// MachineLinks are the names of a machine's links.
var MachineLinks = []string{"wan0", "lan0", "sync0"}

// NewPair builds a dual-stack Pair with no machine yet.
func NewPair() (*Pair, error) {
	p := &Pair{Lab: &Lab{}}
	err := p.buildWorld()
	if err == nil {
		p.Sync, err = p.AddSwitch()
	}
	if err == nil {
		err = p.addOutsideIPv6()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// OwnAddresses returns those of machine 0 or 1: on sync0, on wan0, and in IPv6 on wan0.
func OwnAddresses(number int) (sync, wan, wan6 netip.Addr) {
	parse := func(format string) netip.Addr { return netip.MustParseAddr(fmt.Sprintf(format, number+1)) }
	return parse("192.0.2.%d"), parse("203.0.113.1%d"), parse("2001:db8::1%d")
}

// Boot starts machine 0 or 1 afresh.
func (p *Pair) Boot(number int) (Machine, error) {
	n, err := p.addNamespace()
	if err != nil {
		return Machine{}, err
	}
	var errs []error
	for i, segment := range []*Switch{p.WAN, p.LAN, p.Sync} {
		errs = append(errs, segment.Plug(n, MachineLinks[i], net.HardwareAddr{0x02, 0x77, 0xff, 0, byte(1 + number), byte(i)}))
	}
	sync, wan, wan6 := OwnAddresses(number)
	return Machine{n}, errors.Join(append(errs,
		n.SetUp("sync0"), n.AddAddress("sync0", netip.PrefixFrom(sync, 24)),
		n.SetUp("wan0"), n.AddAddress("wan0", netip.PrefixFrom(wan, wanBits)), n.SetDefaultRoute(Router),
		n.AddAddress("wan0", netip.PrefixFrom(wan6, 64)), n.SetDefaultRoute(Router6),
		n.AddAddress("wan0", netip.MustParsePrefix(fmt.Sprintf("fe80::1%d/64", number+1))),
	)...)
}

// Silence takes all of the machine's links away at once, as far as its neighbours can tell.
func (m Machine) Silence() error {
	var errs []error
	for _, link := range MachineLinks {
		errs = append(errs, m.onLink(link, "take down", m.Netlink.LinkSetDown))
	}
	return errors.Join(errs...)
}
