package api

import (
	"maps"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func init() {
	hostName := func(r lab.Reply) string { return r.HostName() }
	maps.Copy(fieldCases, map[string]fieldCase{
		"networks.dhcp.ntp_servers":   acks([]string{}, []string{"10.77.0.5", "fd77::5"}, lab.Reply.NTPServers, "[]", "[10.77.0.5]"),
		"networks.dhcp.push_hostname": {from: false, to: true, was: dbIsTold(hostName, ""), is: dbIsTold(hostName, "db")},
		"networks.dhcp.ignore":        {from: []string{}, to: []string{MacC}, was: clientLeases, is: both(clientIsIgnored, offers(MacA, "", "10.77.0.20"))},
	})

	server := func(r lab.Reply) string { return r.ServerIPAddr.String() }
	file := func(r lab.Reply) string { return r.BootFileName }
	option := func(r lab.Reply) string { return string(r.Options[200]) }
	changes := func(given fieldValues, from, to any, part func(lab.Reply) string, was, is string, client ...dhcpv4.Modifier) fieldCase {
		return fieldCase{given: given, from: from, to: to, was: dbIsTold(part, was, client...), is: dbIsTold(part, is, client...)}
	}
	for _, at := range []string{"networks.dhcp.", "reservations."} {
		withFile := fieldValues{at + "boot.file": "bios"}
		withCode := fieldValues{at + "options.code": uint32(200)}
		maps.Copy(fieldCases, map[string]fieldCase{
			at + "boot.server":    changes(withFile, "", "10.77.0.5", server, "10.77.0.1", "10.77.0.5"),
			at + "boot.file":      changes(nil, "", "bios", file, "", "bios"),
			at + "boot.uefi_file": changes(withFile, "", "uefi", file, "bios", "uefi", dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_X86_64))),
			at + "boot.ipxe_file": changes(withFile, "", "script", file, "bios", "script", dhcpv4.WithUserClass("iPXE", false)),
			at + "options.code":   changes(fieldValues{at + "options.text": "a"}, uint32(201), uint32(200), option, "", "a"),
			at + "options.text":   changes(withCode, "a", "b", option, "a", "b"),
			at + "options.hex":    changes(withCode, "61", "62:63", option, "a", "bc"),
			at + "options.ips":    changes(withCode, []string{"97.97.97.97"}, []string{"98.98.98.98"}, option, "aaaa", "bbbb"),
		})
	}
}

// dbIsTold looks at a part of the offer to the first reservation's host.
func dbIsTold(part func(lab.Reply) string, want string, client ...dhcpv4.Modifier) sight {
	return func(r *rig) {
		offer := r.client.Offered(lab.Discover().With(append(client, dhcpv4.WithHwAddr(MAC(MacA)))...))
		Reads(r.T, "that part of the offer", part(offer), want)
	}
}
