package dhcpd

import (
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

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
		"the top of the pool":      {want: "10.77.0.103"},
		"not another host's lease": {holder: macB, want: "10.77.0.102"},
		"the host's own lease":     {holder: macA, after: reservations{reserve("first", macB, "")}, want: "10.77.0.103"},
		"the address it declared":  {before: reservations{reserve("db", macA, "10.77.0.20")}, want: "10.77.0.20"},
		"that of its former name":  {before: reservations{reserve("old", macA, "10.77.0.20")}, want: "10.77.0.20"},
		"the pin that it has":      {before: reservations{reserve("gone", macB, ""), pinned}, want: "10.77.0.102"},
		"not a declared address":   {before: reservations{pinned}, after: reservations{reserve("web", macB, "10.77.0.103")}, want: "10.77.0.102"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(gatewayWith(t, c.before...))
			if !c.holder.IsZero() {
				only(t, r.deliver(message(dhcpv4.MessageTypeRequest, c.holder, asking("10.77.0.103"))))
			}
			if got := r.apply(gatewayWith(t, append(c.after, pinned)...))[Pin{"db", spec.IPv4}]; got != ip(c.want) {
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
	_, violations := newRig(gatewayWith(t)).Pin(gatewayWith(t, reservations...))
	if len(violations) != 1 || violations[0].Path != "reservations[e].ip" {
		t.Errorf("five pins in a pool of four gave %v", violations)
	}
}
