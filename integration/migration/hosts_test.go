package migration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

const (
	control = "02:77:00:00:00:ff" // no file names it, so it is always answered
	base    = "uplink: {interface: wan0}\nnetworks: [{name: app, interface: lan0, subnet: 10.77.0.0/24}, {name: far, interface: lan1, subnet: 10.78.0.0/24}]"
)

var (
	macs     = []string{MacA, MacB, MacC, "02:77:00:00:00:0d"}
	names    = []string{"db", "web", "mail", "build"}
	poolFrom = IP("10.77.0.100")
)

// drawSite spreads lines about few hosts over every kind of file, so that they often disagree.
func drawSite(random *rand.Rand) site {
	oneOf := func(values ...string) string { return values[random.IntN(len(values))] }
	address := func(host int) string {
		return fmt.Sprintf("%s.%d", oneOf("10.77.0", "10.77.0", "10.77.0", "10.78.0"), 10+host)
	}
	entry := func(address string) string {
		return oneOf(macs...) + oneOf(","+address, ","+address, ","+address+","+oneOf(names...), ","+oneOf(names...), ","+oneOf(names...), ",ignore")
	}

	s := site{"/etc/ethers": "", "/etc/hosts": "", "/etc/site/names": "", "/etc/site/1.hosts": "", "/etc/site/2.hosts": "", "/etc/site/more": ""}
	s["/etc/site/conf.d/empty.conf"] = ""
	add := func(most int, line func(i int) (path, text string)) {
		for i := range random.IntN(most + 1) {
			path, text := line(i)
			s[path] += text + "\n"
		}
	}
	s["/etc/dnsmasq.conf"] = "dhcp-range=10.77.0.100,10.77.0.199\nread-ethers\naddn-hosts=/etc/site/names\n" +
		"dhcp-hostsfile=/etc/site/1.hosts\nconf-dir=/etc/site/conf.d,.old\ndhcp-hostsfile=/etc/site/2.hosts\n"
	add(6, func(i int) (string, string) { // an address that the configuration has twice stops dnsmasq
		path := oneOf("/etc/dnsmasq.conf", "/etc/site/more", "/etc/site/conf.d/a", "/etc/site/conf.d/b", "/etc/site/conf.d/c.old")
		return path, "dhcp-host=" + oneOf(entry(address(i)), entry(address(i)), oneOf(names...)+","+address(i))
	})
	s["/etc/dnsmasq.conf"] += "conf-file=/etc/site/more\n"
	add(4, func(int) (string, string) {
		return oneOf("/etc/site/1.hosts", "/etc/site/2.hosts"), entry(address(random.IntN(9)))
	})
	add(3, func(int) (string, string) {
		return "/etc/ethers", oneOf(macs...) + "  " + oneOf(address(random.IntN(9)), oneOf(names...))
	})
	add(3, func(i int) (string, string) {
		return oneOf("/etc/hosts", "/etc/site/names"), address(random.IntN(9)) + " " + names[i]
	})
	return s
}

// offersOfDnsmasq returns the MACs that are offered an address outside the pool.
func offersOfDnsmasq(gw *Gateway, client *Script) map[string]string {
	defer startDnsmasq(gw)()
	discover := func(mac string) lab.Message {
		return lab.Discover().With(dhcpv4.WithHwAddr(MAC(mac)), dhcpv4.WithBroadcast(true))
	}

	asked := map[string]lab.Message{}
	for _, mac := range macs {
		asked[mac] = discover(mac)
		Check(gw.T, client.Conn.Send(asked[mac]))
	}
	last := discover(control) // dnsmasq answers in turn
	client.Offered(last)
	Eventually(gw.T, "the last offer is recorded", func() bool { return client.Replies(last) != nil })

	offers := map[string]string{}
	for mac, message := range asked {
		for _, offer := range client.Replies(message) {
			if offer.Address().Less(poolFrom) {
				offers[mac] = offer.Address().String()
			}
		}
	}
	return offers
}

func TestEachHostIsReservedWhatDnsmasqOffersIt(t *testing.T) {
	gw := NewLab(t)
	gw.IP("addr add 10.77.0.1/24 dev lan0\nlink set lan0 up")
	client := gw.Host(control).Script()
	spec := gw.File("base.yaml", base)
	random := Seeded(t)
	fixed := 0

	for range 150 {
		s := drawSite(random)
		s["/etc/dnsmasq.conf"] += "dhcp-host=02:77:00:00:00:ee,10.78.0.99\n" // an import without any host fails
		s.install(t)
		offers := offersOfDnsmasq(gw, client)

		imported, err := exec.Command("gwagent", "import", "/etc/dnsmasq.conf", "--spec", spec).Output()
		Check(t, err)
		reserved := map[string]string{}
		for _, r := range FromYAML(string(imported)).GetReservations() {
			if Subnet.Contains(IP(r.GetIp())) {
				reserved[r.GetMac()] = r.GetIp()
			}
		}
		if !maps.Equal(reserved, offers) {
			t.Fatalf("dnsmasq offers %v, but the import reserves %v, from\n%s", offers, reserved, s)
		}
		fixed += len(offers)
	}
	if fixed < 100 {
		t.Errorf("dnsmasq offered only %d fixed addresses, so the sites show little", fixed)
	}
}
