package integration

import (
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAPinIsMadeDeclaredAndClearedInPlace(t *testing.T) {
	gw := start(t)
	a := gw.host(macA)
	held := a.boot("networkd")
	lost := a.watchAddresses()
	staysOn := func(address string, r *pb.Reservation) {
		t.Helper()
		a.forget()
		gw.apply(r)
		status := gw.status()
		equal(t, "converged", status.GetConverged(), true)
		reads(t, "the effective address", status.GetReservations()[0].GetEffectiveIp(), address)
		equal(t, "the spec", gw.spec().GetSpec(), newSpec(r))
		a.renews()
		equal(t, "the NAKs", len(a.dhcpMessages(dhcpv4.MessageTypeNak)), 0)
	}

	staysOn(held, reserved("db", macA, ""))
	gw.apply(reserved("db", macA, "10.77.0.20"))
	a.movesTo("10.77.0.20")
	gw.converges()
	staysOn("10.77.0.20", reserved("db", macA, ""))
	equal(t, "the addresses lost", lost(), []string{held})
}

func TestAPinSurvivesACrash(t *testing.T) {
	gw := start(t, reserved("first", macB, ""), reserved("db", macA, ""))
	pin := gw.status().GetReservations()[1].GetEffectiveIp()
	gw.apply(reserved("db", macA, "")) // chosen afresh, the pin would now be the other's

	gw.agent.kill()
	gw.start()
	reads(t, "the pin", gw.converges().GetReservations()[0].GetEffectiveIp(), pin)
	reads(t, "the host's address", gw.host(macA).script().lease().Address(), pin)
}

func TestAPinYieldsToADeclaredAddress(t *testing.T) {
	gw := start(t, reserved("db", macA, ""))
	a, b := gw.host(macA), gw.host(macB)
	taken := a.boot("dhclient")

	gw.apply(reserved("db", macA, ""), reserved("web", macB, taken))
	pin := gw.status().GetReservations()[0].GetEffectiveIp()
	b.startClient("dhclient")
	gw.allMoveTo(map[*host]string{a: pin, b: taken})
	gw.converges()
}
