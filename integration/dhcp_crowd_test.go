package integration

import (
	"net"
	"sync"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// asStranger sends a message in the name of the nth of many hosts.
func asStranger(n int) dhcpv4.Modifier {
	return dhcpv4.WithHwAddr(net.HardwareAddr{2, 0x99, 0, byte(n >> 16), byte(n >> 8), byte(n)})
}

func TestASmallPoolServesManyHostsInTurn(t *testing.T) {
	gw := start(t, &pb.Dhcp{Pool: "10.77.0.100-10.77.0.103", LeaseTime: "10s"})
	crowd := gw.host(macA).script()
	for i := range 20 {
		switch {
		case i%7 == 0: // only looks
			crowd.offered(lab.Discover().With(asStranger(i)))
		case i%7 <= 2: // vanishes
			crowd.lease(asStranger(i))
		default:
			crowd.ignored(lab.Release(crowd.lease(asStranger(i)).Address(), gatewayIP).With(asStranger(i)))
		}
	}
	gw.awaitStatus("the pool is no longer full", func(s *pb.Status) bool {
		return s.GetNetworks()[0].GetPool().GetUsed() < 4 && len(s.GetWarnings()) == 0
	})
}

func TestAFloodFromOneMACStarvesNoOtherHost(t *testing.T) {
	gw := start(t)
	flooder, a := gw.host(macB).script(), gw.host(macA).script()
	flooder.offered(lab.Discover())

	var flood sync.WaitGroup
	defer flood.Wait()
	flood.Go(func() {
		for range 20_000 {
			_ = flooder.conn.Send(lab.Discover()) // a full queue is the point
		}
	})
	a.acked(lab.Renew(a.lease().Address(), gatewayIP))
	flood.Wait()
	equal(t, "the addresses in use", gw.status().GetNetworks()[0].GetPool().GetUsed(), 2)
}

func TestAFloodOnOneNetworkIsBoundedAndStarvesNoOther(t *testing.T) {
	gw := start(t,
		&pb.Network{Name: "noisy", Interface: "lan1", Subnet: "10.78.0.0/16", Dhcp: &pb.Dhcp{Probe: new(false)}},
		&pb.Reservation{Name: "db", Mac: macC, Ip: "10.78.0.20"},
	)
	noisy := gw.addLink("lan1", "02:77:ff:00:00:02")
	flooder, a := gw.hostOn(noisy, macB).script(), gw.host(macA).script()
	gw.converges()
	flooder.offered(lab.Discover())
	address := a.lease().Address()
	strangers := 0
	flood := func(messages int) {
		for range messages {
			strangers++
			_ = flooder.conn.Send(lab.Discover().With(asStranger(strangers))) // a full queue is the point
		}
	}

	// Sent only once, behind more than a queue holds.
	thaw := gw.agent.freeze()
	flood(10_000)
	renew := lab.Renew(address, gatewayIP)
	check(t, a.conn.Send(renew))
	thaw()
	eventually(t, "the renewal is answered", func() bool { return len(a.replies(renew)) > 0 })

	status := gw.awaitStatus("strangers are turned away", func(s *pb.Status) bool {
		flood(1000)
		return len(s.GetWarnings()) > 0
	})
	reads(t, "the warning", status.GetWarnings()[0].GetReason(), "POOL_EXHAUSTED")
	reads(t, "a reserved host's address", gw.hostOn(noisy, macC).script().lease().Address(), "10.78.0.20")
	if used := gw.status().GetNetworks()[1].GetPool().GetUsed(); used > 8192 {
		t.Errorf("%d addresses are set aside for strangers", used)
	}
}
