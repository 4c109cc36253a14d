package migration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// Each list has what dnsmasq takes for its options: every spelling of a number, an address, bytes and a text.
var (
	optionsWithFields = []string{
		"option:router,10.77.0.1", "3,10.77.0.254", "option:dns-server,0.0.0.0,198.51.100.53", "6,10.77.0.5", "option:ntp-server,0.0.0.0",
		"42, 10.77.0.5, 10.77.0.6", "option:mtu,1400", "26,9000", "option:domain-search,a.example,b.a.example",
		"121,10.244.0.0/14,10.77.0.5,172.16.1.128/25,10.77.0.1,0.0.0.0/0,10.77.0.1",
	}
	freeOptions = []string{
		"option:time-offset,3600", "2,-18000", "option:default-ttl,50", "option:netbios-ns,0.0.0.0", "44,10.77.0.5,10.77.0.6", "option:nis-domain,12",
		"66,10.77.0.5", `option:tftp-server,"tftp.example"`, "150,10.77.0.5", "43,01:04:a:4d:00:05", "224,7", "224,300", "224,70000", "224,7i", "224,1s",
		`225,"7"`, `225,"10.0.0.1"`, "225,a,b", `225,"a, #b"`, `252,"\n"`, "252,http://proxy.example/wpad.dat", "249,10.8.0.0/13,10.77.0.5",
		"option:sip-server,10.77.0.5", "option:root-path,10.77.0.5:/srv/root", "225,1.5a",
	}
	freeCodes = []uint8{2, 17, 23, 40, 43, 44, 66, 120, 150, 224, 225, 249, 252}

	nameLines = []string{
		"expand-hosts", "txt-record=x.ads.example,hi", "local=/lab.example/", "server=/corp.example/198.51.100.7", "server=/corp.example/other.example/198.51.100.7#53",
		"server=/open.corp.example/#", "address=/apps.example/10.77.0.30", "address=/apps.example/10.77.0.31", "address=/ads.example/#",
		"host-record=vault.example,safe.example,10.9.0.5,fd09::5", "host-record=one.apps.example,10.9.0.6,300", "cname=www.example,ftp.example,nas.example",
		`txt-record=note.example,"a, b","c \"d\""`, "txt-record=note.example,v=1", "srv-host=_ldap._tcp,nas.example,389", "srv-host=_ldap._tcp.lab.example,b.example,636,1,2",
		"mx-host=example,nas.example,5", "mx-host=example,b.example", "ptr-record=7.0.9.10.in-addr.arpa,seven.example", "rev-server=172.16.0.0/23,198.51.100.7",
	}
	questions = []string{
		"A spy.example", "A printer.lab.example", "A printer", "A lp", "A lp.lab.example", "A nas.example", "A unknown.lab.example", "A a.corp.example", "A other.example",
		"A a.open.corp.example", "A apps.example", "A a.b.apps.example", "A one.apps.example", "A x.ads.example", "A safe.example", "A www.example",
		"A ftp.example", "TXT note.example", "SRV _ldap._tcp.lab.example", "MX example", "PTR 7.0.9.10.in-addr.arpa", "PTR 5.0.9.10.in-addr.arpa",
		"PTR 9.0.77.10.in-addr.arpa", "PTR 8.0.9.10.in-addr.arpa", "A 1.1.16.172.in-addr.arpa", "A 1.2.16.172.in-addr.arpa",
	}

	firmwares = map[string][]dhcpv4.Modifier{
		"none": nil,
		"BIOS": {dhcpv4.WithOption(dhcpv4.OptClientArch(iana.INTEL_X86PC))},
		"UEFI": {dhcpv4.WithOption(dhcpv4.OptClientArch(iana.EFI_X86_64)), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00007"))},
		"iPXE": {dhcpv4.WithOption(dhcpv4.OptClientArch(iana.INTEL_X86PC)), dhcpv4.WithUserClass("iPXE", false), dhcpv4.WithGeneric(dhcpv4.GenericOptionCode(175), []byte{1, 1, 1})},
	}
)

// drawSettings has lines for the first three of the MACs.
func drawSettings(random *rand.Rand, macs []string) site {
	oneOf := func(values ...string) string { return values[random.IntN(len(values))] }
	var lines []string
	add := func(most int, line func() string) {
		for range random.IntN(most + 1) {
			lines = append(lines, line())
		}
	}
	anyTags := func() string {
		return oneOf("", "", "tag:app,", "net:app,", "tag:lan0,", "tag:red,", "tag:red,tag:app,", "tag:blue,", "tag:known,", "tag:warm,", "tag:far,")
	}
	add(4, func() string {
		return "dhcp-option=" + oneOf("", "tag:app,", "app,", "tag:lan0,", "tag:far,") + oneOf(optionsWithFields[:len(optionsWithFields)-1]...)
	})
	if !strings.Contains(strings.Join(lines, ""), "254") { // or there are two default routes
		add(1, func() string { return "dhcp-option=" + optionsWithFields[len(optionsWithFields)-1] })
	}
	add(12, func() string { return oneOf("dhcp-option=", "dhcp-option-force=") + anyTags() + oneOf(freeOptions...) })
	server := oneOf("", ",,10.77.0.5", ",,printer", ",tftp.example,10.77.0.5")
	add(4, func() string {
		return "dhcp-boot=" + oneOf(anyTags(), "tag:efi,", "tag:ipxe,", "tag:red,tag:ipxe,") + oneOf("one.0", "two.efi", "three.ipxe") + server
	})
	lines = append(lines, slices.DeleteFunc(slices.Clone(nameLines), func(string) bool { return random.IntN(2) == 0 })...)
	for i, mac := range macs[:3] {
		lines = append(lines, fmt.Sprintf("dhcp-host=%s,%s%s,10.77.0.%d", mac, oneOf("", "set:red,", "set:blue,", "set:red,set:blue,"), names[i], 20+i))
	}
	lines = append(lines, "dhcp-range=set:app,10.77.0.100,10.77.0.199"+oneOf("", ",12h", ",255.255.255.0,1w", ",600"), "domain=lab.example",
		oneOf("dhcp-match=set:efi,option:client-arch,7", "dhcp-vendorclass=set:efi,PXEClient:Arch:00007"),
		oneOf("dhcp-match=set:ipxe,175", "dhcp-userclass=set:ipxe,iPXE"), "tag-if=set:warm,tag:red,tag:!blue")
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })

	return site{"/etc/dnsmasq.conf": strings.Join(lines, "\n") + "\n", "/etc/hosts": "127.0.0.1 localhost\n0.0.0.0 spy.example\n10.77.0.9 printer lp\n10.9.0.8 nas.example\n"}
}

// offersTo asks for every option, as each firmware.
func offersTo(client *Script) map[string]*dhcpv4.DHCPv4 {
	asked := []dhcpv4.OptionCode{}
	for _, code := range slices.Concat([]uint8{1, 3, 6, 12, 15, 26, 42, 119, 121}, freeCodes) {
		asked = append(asked, dhcpv4.GenericOptionCode(code))
	}
	offers := map[string]*dhcpv4.DHCPv4{}
	for firmware, modifiers := range firmwares {
		discover := lab.Discover().With(dhcpv4.WithRequestedOptions(asked...), dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(1500)))
		offers[firmware] = client.Offered(discover.With(modifiers...)).DHCPv4
	}
	return offers
}

func sameOffers(client, ofDnsmasq *Script) {
	offers := offersTo(client)
	for firmware, want := range offersTo(ofDnsmasq) {
		got := offers[firmware]
		who := fmt.Sprint(client.MAC, " with the firmware ", firmware)
		Equal(client.T, "the settings of "+who, settingsIn(got, want), settingsIn(want, want))
		for _, code := range freeCodes {
			Equal(client.T, fmt.Sprint("whether option ", code, " goes to ", who), got.Options[code] != nil, want.Options[code] != nil)
		}
	}
}

func TestEachHostGetsFromTheImportedSpecWhatDnsmasqServesIt(t *testing.T) {
	old, gw := NewLab(t), NewLab(t)
	old.IP("addr add 10.77.0.1/24 dev lan0\nlink set lan0 up")
	gw.Start()
	var oldClients, clients []*Script
	for _, mac := range macs {
		oldClients = append(oldClients, old.Host(mac).Script())
		clients = append(clients, gw.Host(mac).Script())
	}
	oldAsker, asker := old.Host(control).At("10.77.0.2"), gw.Host(control).At("10.77.0.2")
	old.Outside.ServeZone(lab.Peer, "@ 0 A 172.16.5.5")
	gw.Outside.ServeZone(lab.Peer, "@ 0 A 172.16.5.5")
	random := Seeded(t)

	const rounds = 40
	exact := 0
	for range rounds {
		s := drawSettings(random, macs)
		s.install(t)
		losses := old.Run("sh", "-c", "gwagent import --full /etc/dnsmasq.conf >"+gw.Dir+"/spec.yaml")
		imported, err := os.ReadFile(gw.Dir + "/spec.yaml")
		Check(t, err)
		spec := FromYAML(string(imported))
		spec.GetNetworks()[0].GetDhcp().Probe = new(false)
		gw.ApplySpec(spec)

		stop := startDnsmasq(old)
		for _, question := range questions {
			Equal(t, "the answer", answerTo(asker, GatewayIP, question), answerTo(oldAsker, GatewayIP, question))
		}
		if !strings.Contains(losses, "changed") {
			exact++
			for i := range macs {
				sameOffers(clients[i], oldClients[i])
			}
		}
		stop()
		if t.Failed() {
			t.Fatalf("from\n%s\n%s\n%s", s, losses, imported)
		}
	}
	if exact < rounds/3 {
		t.Errorf("only %d imports claimed to be exact, so the sites show little", exact)
	}
}
