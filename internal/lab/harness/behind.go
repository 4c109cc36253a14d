package harness

import (
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
)

// This file adds the hosts that are on none of the gateway's switches.

// AddPod puts a machine behind a host, which routes for it. stem begins the addresses between the two.
func (gw *Gateway) AddPod(node *Host, stem string) *Host {
	segment, err := gw.Lab.AddSwitch()
	Check(gw.T, err)
	Check(gw.T, segment.Plug(node.Namespace, "pods0", MAC("02:77:00:00:02:01")))
	bits := "/24"
	forwarding := "net/ipv4/ip_forward"
	if strings.Contains(stem, ":") {
		bits = "/64 nodad"
		forwarding = "net/ipv6/conf/all/forwarding"
	}
	node.IP("link set pods0 up\naddress add " + stem + "1" + bits + " dev pods0")
	Check(gw.T, node.SetSysctl(forwarding, "1"))
	return gw.HostOn(segment, "02:77:00:00:02:02").At(stem + "7")
}

// AddTunnel joins the gateway to a new host by a pair of TUN links, which have neither MACs nor ARP.
func (gw *Gateway) AddTunnel() (user *Host) {
	apart, err := gw.Lab.AddSwitch()
	Check(gw.T, err)
	user = gw.HostOn(apart, MacB)
	near := openTUN(gw.T, gw.Lab.Gateway)
	far := openTUN(gw.T, user.Namespace)
	go relay(near, far)
	go relay(far, near)
	user.IP(`
		link set tun0 up
		address add 10.99.0.2/24 dev tun0
		route add default dev tun0`)
	return user
}

func openTUN(t testing.TB, in *lab.Namespace) *os.File {
	tun := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	Check(t, in.Do(func() error { return netlink.LinkAdd(tun) }))
	t.Cleanup(func() { tun.Fds[0].Close() })
	return tun.Fds[0]
}

func relay(from, to *os.File) {
	packet := make([]byte, 1500)
	for {
		n, err := from.Read(packet)
		if err != nil {
			return
		}
		_, _ = to.Write(packet[:n]) // lost while the link is down, as on a wire
	}
}
