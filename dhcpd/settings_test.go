package dhcpd

import (
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func (r *rig) offerTo(mac spec.MAC, modifiers ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	r.t.Helper()
	sent := r.deliver(message(dhcpv4.MessageTypeDiscover, mac, modifiers...))
	if len(sent) != 1 {
		r.t.Fatalf("got %d replies, want an offer", len(sent))
	}
	offer, err := decode(sent[0])
	check(r.t, err)
	return offer
}

func TestEachFirmwareGetsItsFile(t *testing.T) {
	firmware := func(arch iana.Arch) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptClientArch(arch)) }
	iPXE := dhcpv4.WithGeneric(dhcpv4.OptionUserClassInformation, []byte("iPXE"))
	clients := [][]dhcpv4.Modifier{
		nil,
		{firmware(iana.INTEL_X86PC)},
		{firmware(iana.EFI_X86_64)},
		{firmware(iana.EFI_ARM64)},
		{firmware(iana.INTEL_X86PC), iPXE},
		{firmware(iana.EFI_X86_64), dhcpv4.WithGeneric(optionIPXE, []byte{1})},
	}
	for _, c := range []struct {
		network, own *pb.Boot
		server, want string // each client's file
	}{
		{nil, nil, "0.0.0.0", ",,,,,"},
		{&pb.Boot{File: "b", UefiFile: "u", IpxeFile: "i", Server: "10.77.0.5"}, nil, "10.77.0.5", "b,b,u,u,i,i"},
		{&pb.Boot{File: "b"}, nil, "10.77.0.1", "b,b,b,b,b,b"},
		{&pb.Boot{UefiFile: "u"}, nil, "10.77.0.1", ",,u,u,,u"},
		{&pb.Boot{File: "undionly.kpxe", UefiFile: "x/ipxe.efi"}, nil, "10.77.0.1", "undionly.kpxe,undionly.kpxe,x/ipxe.efi,x/ipxe.efi,,"},
		{&pb.Boot{File: "ipxe/menu.ipxe", UefiFile: "u"}, nil, "10.77.0.1", "ipxe/menu.ipxe,ipxe/menu.ipxe,u,u,ipxe/menu.ipxe,u"},
		{&pb.Boot{File: "b", IpxeFile: "i", Server: "10.77.0.5"}, &pb.Boot{IpxeFile: "own"}, "10.77.0.5", "b,b,b,b,own,own"},
		{nil, &pb.Boot{File: "own"}, "10.77.0.1", "own,own,own,own,own,own"},
	} {
		source := specWith(reserve("db", macA, "10.77.0.20"))
		source.Networks[0].Dhcp.Boot = c.network
		source.Reservations[0].Boot = c.own
		r := newRig(t, source)
		var files []string
		for _, client := range clients {
			offer := r.offerTo(macA, append(client, dhcpv4.WithRequestedOptions(dhcpv4.OptionBootfileName))...)
			files = append(files, offer.BootFileName)
			if offer.ServerIPAddr.String() != c.server || offer.BootFileNameOption() != offer.BootFileName {
				t.Errorf("%v and %v: want the server %s, and the file twice, in\n%s", c.network, c.own, c.server, offer.Summary())
			}
		}
		if got := strings.Join(files, ","); got != c.want {
			t.Errorf("%v and %v give %s, want %s", c.network, c.own, got, c.want)
		}
	}
}

func TestAReservationsSettingsReachNoOtherHost(t *testing.T) {
	source := specWith(reserve("db", macA, "10.77.0.20"))
	source.Networks[0].Dhcp.PushHostname = true
	source.Networks[0].Dhcp.Options = []*pb.DhcpOption{{Code: 200, Text: "all"}, {Code: 201, Text: "all"}}
	source.Reservations[0].Options = []*pb.DhcpOption{{Code: 201, Text: "own"}, {Code: 202, Text: "own"}}
	source.Reservations[0].Boot = &pb.Boot{File: "own"}
	r := newRig(t, source)
	told := func(mac spec.MAC) string {
		offer := r.offerTo(mac)
		return strings.Join([]string{
			offer.HostName(), offer.BootFileName, string(offer.Options[200]), string(offer.Options[201]), string(offer.Options[202]),
		}, ",")
	}
	if got, want := told(macA)+" "+told(macB), "db,own,all,own,own ,,all,all,"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFurtherOptionsGiveWayInASmallReply(t *testing.T) {
	source := specWith()
	source.Networks[0].Dhcp.Options = []*pb.DhcpOption{{Code: 2, Text: strings.Repeat("x", 260)}, {Code: 200, Text: "short"}}
	r := newRig(t, source)
	small := r.offerTo(macA, dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(minMessageSize)))
	if small.Options[2] != nil || small.Options[200] == nil || small.DNS() == nil {
		t.Errorf("want all but the long option in\n%s", small.Summary())
	}
	if whole := r.offerTo(macA); len(whole.Options[2]) != 260 {
		t.Errorf("want the long option in\n%s", whole.Summary())
	}
}

func TestAnIgnoredHostHearsNothingAndKeepsItsLeaseUntilItEnds(t *testing.T) {
	r := newRig(t, specWith())
	r.deliver(message(dhcpv4.MessageTypeDiscover, macB, nonceCapable))
	r.deliver(message(dhcpv4.MessageTypeRequest, macB, nonceCapable, asking("10.77.0.100"), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gatewayIP.AsSlice()))))

	source := specWith(reserve("db", macA, "10.77.0.100")) // which would have it told to renew
	source.Networks[0].Dhcp.Ignore = []string{macB.String()}
	r.apply(source)
	sent := r.settle()
	for _, packet := range [][]byte{
		message(dhcpv4.MessageTypeDiscover, macB), message(dhcpv4.MessageTypeRequest, macB, holding("10.77.0.100")),
		message(dhcpv4.MessageTypeInform, macB, holding("10.77.0.100")),
		message6(dhcpv6.MessageTypeSolicit, macB, ""), message6(dhcpv6.MessageTypeInformationRequest, macB, ""),
	} {
		sent = append(sent, r.deliver(packet)...)
	}
	if len(sent) > 0 || r.disk[ip("10.77.0.100")].MAC != macB {
		t.Fatalf("want no reply and the lease, got %d replies and %v", len(sent), r.disk)
	}
	for range 10 {
		r.pass(time.Minute)
	}
	r.lease(macA, "10.77.0.100")
}
