package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
)

func TestAnOptionsValueInEachSpelling(t *testing.T) {
	for value, want := range map[string]string{
		"text: ' a b '": "612062", "ips: [10.77.0.5, 255.255.255.0]": "0a4d0005ffffff00",
		"hex: 01:0A:ff": "010aff", "hex: '1:a:ff'": "010aff", "hex: 0x010aff": "010aff", "hex: 01 0a ff": "010aff", "hex: 0010": "0010",
	} {
		g := gateway(t, withDHCP("options: [{code: 200, "+value+"}]"))
		if got := fmt.Sprintf("%x", g.Network("app").DHCP.OptionsFor(nil)[200]); got != want {
			t.Errorf("%s gives %s, want %s", value, got, want)
		}
	}
}

func TestWhatHostsCannotBeToldIsRefused(t *testing.T) {
	const dhcp = "networks[app].dhcp"
	long := func(code, bytes int) string {
		return fmt.Sprintf("{code: %d, text: %s}", code, strings.Repeat("x", bytes))
	}
	host := func(fields string) string { return list("reservations", strings.TrimSuffix(db, "}")+", "+fields+"}") }
	for text, want := range map[string]string{
		withDHCP("options: [{text: a}]"):                                 dhcp + ".options[0].code: is required",
		withDHCP("options: [{code: 255, text: a}]"):                      dhcp + `.options[0].code: "255" is not an option's code`,
		withDHCP("options: [{code: 6, ips: 10.77.0.5}]"):                 "from the network's dhcp.dns_servers",
		withDHCP("options: [{code: 53, hex: 05}]"):                       "is part of the protocol",
		withDHCP("options: [{code: 66, text: a}, {code: 66, text: b}]"):  `.options[1].code: "66" repeats`,
		withDHCP("options: [{code: 66}]"):                                "needs exactly one of",
		withDHCP("options: [{code: 66, text: a, hex: 61}]"):              "needs exactly one of",
		withDHCP("options: [{code: 66, hex: '1:abc'}]"):                  "is not bytes",
		withDHCP("options: [{code: 66, hex: 0x}]"):                       "is not bytes",
		withDHCP("options: [{code: 66, ips: 'fd77::1'}]"):                "is not an IPv4 address",
		withDHCP(`options: [{code: 66, text: "a\nb"}]`):                  "has a control character",
		withDHCP("options: [" + long(66, 1100) + "]"):                    dhcp + ": dns_servers, dns_search, routes and the other options bring",
		withDHCP("boot: {file: " + strings.Repeat("x", 128) + "}"):       "is longer than the 127 bytes",
		withDHCP("boot: {server: tftp.example.com}"):                     dhcp + ".boot.server:",
		withDHCP("ntp_servers: pool.ntp.org"):                            dhcp + ".ntp_servers[0]:",
		withDHCP("ignore: 02-77-00-00-00-0A") + list("reservations", db): "would never be told its address, since it is in " + dhcp + ".ignore",

		withDHCP("options: ["+long(66, 600)+"]") + host("options: ["+long(43, 600)+"]"):   "reservations[db]: dns_servers",
		withDHCP("options: ["+long(66, 600)+"]") + host("options: ["+long(66, 900)+"]"):   "<nil>",
		withDHCP("") + host("options: ["+strings.Repeat("{code: 66, text: a}, ", 17)+"]"): "has 17 entries, and the limit is 16",
	} {
		if _, err := spec.Parse(message(t, text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.200s gives %v, want %s", text, err, want)
		}
	}
}

func TestChangesToWhatHostsAreTold(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"", "boot: {server: 10.77.0.1}, push_hostname: false", ""},
		{"boot: {file: a}", "boot: {file: ' a', server: 10.77.0.1}", ""},
		{"options: [{code: 9, hex: A}, {code: 8, text: b}]", "options: [{code: 8, text: b}, {code: 9, hex: 0x0a}]", ""},
		{"ignore: [2:0:0:0:0:1, 2:0:0:0:0:2]", "ignore: [020000000002, 020000000001, 020000000002]", ""},
		{"boot: {file: a}", "boot: {file: b}", "dhcp.boot.file: a > b"},
		{"options: [{code: 66, text: a}]", "options: [{code: 66, ips: 10.77.0.5}]", "dhcp.options: {code: 66, text: a} > {code: 66, ips: 10.77.0.5}"},
	} {
		delta, err := gateway(t, withDHCP(c.from)).Apply(message(t, withDHCP(c.to)))
		if err != nil {
			t.Fatal(err)
		}
		changes, _ := delta.Changes()
		got := ""
		for _, change := range changes {
			for _, f := range change.GetFields() {
				got += fmt.Sprintf("%s: %s > %s", f.GetField(), f.GetOldValue(), f.GetNewValue())
			}
		}
		if got != c.want {
			t.Errorf("from %s to %s changes %q, want %q", c.from, c.to, got, c.want)
		}
	}
}
