package dhcpd

import (
	"fmt"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestChoiceOfAPin(t *testing.T) {
	type reservations = []*pb.Reservation
	pinned := reserve("db", macA, "")
	for name, c := range map[string]struct {
		holder        spec.MAC // of 10.77.0.103
		before, after reservations
		want          string
	}{
		"the top of the pool":                    {want: "10.77.0.103"},
		"not another host's lease":               {holder: macB, want: "10.77.0.102"},
		"the host's own lease":                   {holder: macA, after: reservations{reserve("first", macB, "")}, want: "10.77.0.103"},
		"the address it declared":                {before: reservations{reserve("db", macA, "10.77.0.20")}, want: "10.77.0.20"},
		"that of its former name":                {before: reservations{reserve("old", macA, "10.77.0.20")}, want: "10.77.0.20"},
		"the pin that it has":                    {before: reservations{reserve("gone", macB, ""), pinned}, want: "10.77.0.102"},
		"one that the write frees":               {before: reservations{reserve("gone", macB, "10.77.0.103")}, want: "10.77.0.103"},
		"not one that is freed but still leased": {holder: macB, before: reservations{reserve("gone", macB, "10.77.0.103")}, want: "10.77.0.102"},
		"not a declared address":                 {before: reservations{pinned}, after: reservations{reserve("web", macB, "10.77.0.103")}, want: "10.77.0.102"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, specWith(c.before...))
			if !c.holder.IsZero() {
				only(t, r.deliver(message(dhcpv4.MessageTypeRequest, c.holder, asking("10.77.0.103"))))
			}
			r.apply(specWith(append(c.after, pinned)...))
			if got := r.gateway.Pinned(spec.Pin{Reservation: "db", Family: spec.IPv4}); got != ip(c.want) {
				t.Errorf("pinned %s, want %s", got, c.want)
			}
		})
	}
}

func TestAPinNeedsAFreeAddress(t *testing.T) {
	var reservations []*pb.Reservation
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		reservations = append(reservations, reserve(name, spec.MAC{2, 5: byte(i)}, ""))
	}
	r := newRig(t, specWith())
	delta, err := r.gateway.Apply(specWith(reservations...))
	check(t, err)
	_, violations := r.ChoosePins(delta)
	if len(violations) != 1 || violations[0].Path != "reservations[e].ip" {
		t.Errorf("five pins in a pool of four gave %v", violations)
	}
}

func TestChoosingPinsChangesNothing(t *testing.T) {
	r := newRig(t, specWith())
	before := r.Hosts()
	delta, err := r.gateway.Apply(specWith(reserve("db", macA, "")))
	check(t, err)
	if pins, _ := r.ChoosePins(delta); pins[spec.Pin{Reservation: "db", Family: spec.IPv4}] != ip("10.77.0.103") {
		t.Fatalf("chose %v", pins)
	}
	if r.Hosts() != before {
		t.Error("another view was published")
	}
	if ack := only(t, r.deliver(message(dhcpv4.MessageTypeRequest, macB, asking("10.77.0.103")))); ack.MessageType() != dhcpv4.MessageTypeAck {
		t.Errorf("another host that asks for the address gets a %s", ack.MessageType())
	}
}

func TestAPinTakesWhereAHostWasLastSeen(t *testing.T) {
	type sighting struct {
		mac  spec.MAC
		addr string
	}
	for _, c := range []struct {
		seen []sighting
		want string
	}{
		{[]sighting{{macA, "10.77.0.50"}, {macA, "10.77.0.60"}}, "10.77.0.60"},
		{[]sighting{{macA, "10.77.0.50"}, {macA, "10.77.0.60"}, {macA, "10.77.0.50"}}, "10.77.0.50"},
		{[]sighting{{macA, "10.77.0.50"}, {macA, "10.77.0.30"}}, "10.77.0.50"},
		{[]sighting{{macA, "10.77.0.30"}}, "10.77.0.30"},
		{[]sighting{{macB, "10.77.0.30"}, {macA, "10.77.0.30"}}, "10.77.0.103"},
	} {
		source := specWith()
		source.Forwards = []*pb.Forward{{Name: "web", PublicPort: "80", PrivateIp: "10.77.0.30"}}
		r := newRig(t, source)
		for _, s := range c.seen {
			r.reader4.overhear(s.mac, neighbour.Claim{Addr: ip(s.addr)})
			r.flush()
		}
		source = specWith(reserve("db", macA, ""))
		source.Forwards = r.gateway.Message().GetForwards()
		r.apply(source)
		equal(t, fmt.Sprint("the pin after ", c.seen), r.gateway.Address(r.gateway.Reservations().Get("db"), spec.IPv4), ip(c.want))
	}
}
