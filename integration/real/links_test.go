package real

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestHostsAreServedOnLinksWhoseNamesAreNotText(t *testing.T) {
	gw := NewGateway(t)
	gw.IP("link set lan0 name lan\xff\nlink set wan0 down\nlink set wan0 name wan\x1b[2J up\nroute add default via 203.0.113.1")
	gw.Start()
	spec := FromYAML(`
uplink: {mac: "02:77:ff:00:00:00"}
networks: {name: app, mac: "02:77:ff:00:00:01", subnet: 10.77.0.0/24}`)
	gw.ApplySpec(spec)

	status := gw.Converges()
	Equal(t, "the names", []string{status.GetUplink().GetInterface(), status.GetNetworks()[0].GetInterface()}, []string{`"wan\x1b[2J"`, `"lan\xff"`})
	a := gw.Host(MacA)
	a.Boot("dhclient")
	gw.Outside.Serve("peer", TCP, peerService)
	Reads(t, "the source", a.Reaches(TCP, peerService).From.Addr(), "203.0.113.10")
	Equal(t, "the explained link", gw.Explain("udp", a.Addresses()[0], peerService).GetInInterface(), `"lan\xff"`)

	Check(t, gw.Lab.Gateway.SetSysctl("net/ipv4/conf/lan\xff/send_redirects", "1"))
	Mentions(t, gw.Repaired().GetLastDrift(), "send_redirects")
}

func TestHostsAreServedThroughAFailedListingOfTheLinks(t *testing.T) {
	gw := Start6(t, Masqueraded)
	a := gw.Host(MacA)
	a.Routes6("default via fe80::1", true)
	a.At("10.77.0.20")

	truncateRouteReplies(t, gw.Agent)
	gw.IP("link add spare0 type veth peer name spare1")
	gw.Logs("KERNEL_REFUSED", "list links")
	gw.Converges()

	Equal(t, "a name outside", a.Resolve(GatewayIP, "example.org"), []string{"198.51.100.7"})
	gw.Host(MacB).Script().Lease()
	a.NeverSaw("a router advertisement that withdraws the route", WithdrawsRouter, a.ControlOutward())
}

// truncateRouteReplies has the kernel cut short whatever the agent reads from the rtnetlink sockets that it has now, events apart.
func truncateRouteReplies(t *testing.T, agent *Process) {
	pid := agent.Cmd.Process.Pid
	process, err := unix.PidfdOpen(pid, 0)
	Check(t, err)
	defer unix.Close(process)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	Check(t, err)

	for _, entry := range descriptors {
		theirs, _ := strconv.Atoi(entry.Name()) // it is all digits
		socket, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			continue // closed meanwhile
		}
		defer unix.Close(socket)
		address, _ := unix.Getsockname(socket)
		protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
		if bound, ok := address.(*unix.SockaddrNetlink); ok && protocol == unix.NETLINK_ROUTE && bound.Groups == 0 {
			keepOneByte := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}}
			Check(t, unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &keepOneByte))
		}
	}
}
