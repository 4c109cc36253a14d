package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The main job, as an operator does it.
func TestApplyMovesARunningHostAndForwardsToIt(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	gw.cli("apply", "-f", samples+"valid/minimal.yaml").exits(0)
	a := gw.host(macA)
	a.serve("A", tcp, ":22")
	client := a.startClient("dhclient")
	eventually(t, "dhclient is bound", func() bool { return strings.Contains(client.output(), "bound to") })
	dynamic := a.addresses()[0]
	thaw := client.freeze() // or a slow test would miss the time before the move

	mentions(t, gw.cli("apply", "-f", samples+"valid/pat.yaml").exits(0), "db", "db-ssh", "media")
	mentions(t, strings.ToLower(gw.cli("status").exits(0)), "pending", dynamic, "10.77.0.20")
	mentions(t, gw.cli("status", "--json").exits(0), "STATE_PENDING", "AWAITING_RENEWAL", "move_deadline")
	reads(t, "the target before the move", gw.outside.call(tcp, "203.0.113.10:2023").To, dynamic+":22")

	thaw()
	gw.cli("wait").exits(0)
	a.movesTo("10.77.0.20")
	reads(t, "the target after the move", gw.outside.reaches(tcp, "203.0.113.10:2023").To, "10.77.0.20:22")
	status := strings.ToLower(gw.cli("status").exits(0))
	mentions(t, status, "converged")
	omits(t, status, "pending", "not converged")
	mentions(t, gw.cli("leases").exits(0), macA, "10.77.0.20")
	mentions(t, gw.cli("get").exits(0), macA, "10.77.0.20", "24h", "10.77.0.100-10.77.0.199", "7000-7009")
}

func TestAnOldAddressIsNeverExtended(t *testing.T) {
	t.Parallel()
	old := ip("10.77.0.120")
	for name, comeBack := range map[string]func(*script){
		"renew":    func(a *script) { a.nakked(lab.Renew(old, gatewayIP)) },
		"rebind":   func(a *script) { a.nakked(lab.Rebind(old)) },
		"reboot":   func(a *script) { a.nakked(lab.Reboot(old)) },
		"discover": func(*script) {},
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t)
			a := gw.host(macA).script()
			a.take(old)
			db := &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"}
			stillPending := func() {
				t.Helper()
				reads(t, "the reservation", gw.status().GetReservations()[0].GetState(), "STATE_PENDING")
				equal(t, "the spec", gw.spec().GetSpec(), newSpec(db))
			}

			pending := gw.apply(db).GetStatus().GetReservations()[0]
			reads(t, "the reason", pending.GetReason(), "AWAITING_RENEWAL")
			reads(t, "the current address", pending.GetCurrentIp(), "10.77.0.120")
			comeBack(a)
			stillPending()
			offer := a.offered(lab.Discover().With(lab.Requested(old)))
			reads(t, "the offer", offer.Address(), "10.77.0.20")
			stillPending()
			a.acked(lab.Select(offer))

			reads(t, "the current address", gw.converges().GetReservations()[0].GetCurrentIp(), "10.77.0.20")
			equal(t, "the leases", gw.leases(), []string{"10.77.0.20 " + macA})
		})
	}
}

// Three of the stock clients miss a broadcast NAK, and one can miss a unicast.
func TestAMovingHostHearsItsNAKByUnicastAndBroadcast(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).script()
	old := a.lease().Address()
	gw.apply(&pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"})

	renew := lab.Renew(old, gatewayIP)
	a.nakked(renew)
	eventually(t, "a broadcast NAK arrives", func() bool {
		return slices.ContainsFunc(a.replies(renew), func(r lab.Reply) bool { return r.Frame.Broadcast() })
	})
	first := a.replies(renew)[0].Frame
	reads(t, "the first NAK's MAC", first.ToMAC, macA)
	reads(t, "the first NAK's address", first.To, old.String()+":68")
}

func TestAForwardFollowsAChangedReservation(t *testing.T) {
	ssh := &pb.Forward{Name: "ssh", PublicPort: "2023", Reservation: "db", PrivatePort: "22"}
	gw := start(t, ssh, &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"})
	a := gw.host(macA)
	a.serve("A", tcp, ":22")
	a.serve("A", udp, ":22")
	reads(t, "the first address", a.boot("dhclient"), "10.77.0.20")
	reads(t, "the target", gw.outside.reaches(tcp, "203.0.113.10:2023").To, "10.77.0.20:22")

	gw.apply(ssh, &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.21"})
	a.movesTo("10.77.0.21")
	reads(t, "the target in the status", gw.converges().GetForwards()[0].GetTargetIp(), "10.77.0.21")
	reads(t, "the target", gw.outside.reaches(tcp, "203.0.113.10:2023").To, "10.77.0.21:22")
	reads(t, "the target over UDP", gw.outside.reaches(udp, "203.0.113.10:2023").Name, "A")
}
