package migration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

//	                            wan0: the internet, and the corporate resolver
//	pod - node, web, worker - lan0 [gateway] tun0 - a user
//	             db, backup - lan1           lan2 - phone, laptop, kiosk

var siteHosts = []struct {
	name, link, client string
	args               []string
}{
	{"web", "lan0", "dhclient", nil},
	{"node", "lan0", "networkd", nil},
	{"worker", "lan0", "udhcpc", []string{"-x", "hostname:worker"}},
	{"db", "lan1", "dhcpcd", []string{"--noarp"}},
	{"backup", "lan1", "NetworkManager", nil},
	{"phone", "lan2", "udhcpc", []string{"-O", "66"}},
	{"laptop", "lan2", "dhcpcd", []string{"--noarp", "--hostname=laptop"}},
	{"kiosk", "lan2", "networkd", []string{"[DHCPv4]", "Hostname=kiosk", "RequestOptions=252"}},
}

// movingSite is the lab of the manual's example.
type movingSite struct {
	*Gateway
	hosts     map[string]*Host
	clients   map[string]*Process
	pod, user *Host
}

// shell stands in for what the sandbox lacks: sudo, systemd, and the links that choose a backend of iptables.
const shell = `
sudo() { "$@"; }
iptables() { iptables-nft "$@"; }
ip6tables() { ip6tables-nft "$@"; }
gwagent() { case $1 in import | check) command gwagent "$@" ;; *) command gwagent "$@" --socket sock ;; esac; }
systemctl() {
	if [ -s dnsmasq.pid ]; then
		kill "$(cat dnsmasq.pid)"
		while ss -Hlun sport :67 | grep -q .; do sleep 0.02; done
	fi
	[ "$1" = disable ] || dnsmasq --pid-file="$PWD/dnsmasq.pid" --user=root
}
`

func (s *movingSite) operate(commands string) string {
	s.T.Helper()
	return s.Run("sh", "-ec", "cd "+s.Dir+shell+commands)
}

func (s *movingSite) follow(step string) string {
	s.T.Helper()
	return s.operate(InManual(s.T, "migration.md", step, "sh"))
}

func readSite(t *testing.T) site {
	files := site{}
	root := os.DirFS("testdata/site")
	Check(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(root, path)
		files["/"+path] = string(text)
		return err
	}))
	return files
}

func startSite(t *testing.T) *movingSite {
	s := &movingSite{Gateway: NewLab(t), hosts: map[string]*Host{}, clients: map[string]*Process{}}
	segments := map[string]*lab.Switch{"lan0": s.Lab.LAN, "lan1": s.AddLink("lan1", LateMAC), "lan2": s.AddLink("lan2", "02:77:ff:00:00:03")}
	s.user = s.AddTunnel()
	s.Outside.ServeZone(lab.Peer, "@ 0 A 172.16.5.5")
	readSite(t).install(t)
	Check(t, unix.Mount("tmpfs", "/var/lib", "tmpfs", 0, "")) // in the sandbox's own mounts, for the lease file
	Check(t, os.Mkdir("/var/lib/misc", 0o755))
	script, err := filepath.Abs("testdata/site.sh")
	Check(t, err)
	s.operate(". " + script)
	s.Start()
	s.follow("## 1. Have hosts renew often")

	for i, h := range siteHosts {
		s.hosts[h.name] = s.HostOn(segments[h.link], fmt.Sprint("02:77:00:00:01:0", i+1))
		s.clients[h.name] = s.hosts[h.name].StartClient(h.client, h.args...)
	}
	for name, h := range s.hosts {
		Eventually(t, name+" has a default route", func() bool { return h.Run("ip", "-4", "route", "show", "default") != "" })
	}
	s.pod = s.AddPod(s.hosts["node"], "10.244.0.")
	s.hosts["web"].Serve("web", TCP, ":443")
	s.hosts["db"].Serve("db", TCP, ":5432")
	s.pod.Serve("pod", TCP, ":80")
	s.Outside.Serve("peer", TCP, ":80")
	Serve(t, s.Lab.Gateway, "sshd", TCP, ":22")
	return s
}

// answers asks for every name from every network, and returns a line for each.
func (s *movingSite) answers() (lines []string) {
	questions := []string{
		"A web.site.internal", "A db.data.internal", "A sql.data.internal", "A sql", "A printer.site.internal", "A www.site.internal",
		"A apps.site.internal", "A shop.apps.site.internal", "A vault.corp.example", "A wiki.corp.example", "A example.org",
		"A nobody.site.internal", "A nobody.data.internal", "AAAA web.site.internal", "SRV _postgresql._tcp.data.internal",
		"MX site.internal", "TXT site.internal", "PTR 9.0.79.10.in-addr.arpa", "PTR 5.0.78.10.in-addr.arpa", "A 5.5.16.172.in-addr.arpa",
	}
	for _, h := range siteHosts {
		reverse, err := dns.ReverseAddr(s.hosts[h.name].Addresses()[0])
		Check(s.T, err)
		questions = append(questions, "A "+h.name, "A "+h.name+".site.internal", "PTR "+reverse)
	}
	for _, asker := range []struct {
		*Host
		server string
	}{{s.hosts["web"], "10.77.0.1"}, {s.pod, "10.77.0.1"}, {s.hosts["db"], "10.78.0.1"}, {s.hosts["laptop"], "10.79.0.1"}, {s.user, "10.99.0.1"}} {
		for _, question := range questions {
			lines = append(lines, asker.server+" "+answerTo(asker.Host, IP(asker.server), question))
		}
	}
	return lines
}

// carriesTraffic asserts what the old rules allow and forbid.
func (s *movingSite) carriesTraffic() {
	t := s.T
	web := s.hosts["web"]
	db := s.hosts["db"]
	laptop := s.hosts["laptop"]
	t.Helper()
	for _, h := range []*Host{web, db, laptop, s.pod, s.user} {
		Reads(t, "the source outside", h.Reaches(TCP, "198.51.100.7:80").From.Addr(), "203.0.113.10")
	}
	Reads(t, "who answers the public port", s.Outside.Reaches(TCP, "203.0.113.10:443").Name, "web")
	Reads(t, "the source that the database sees", s.pod.Reaches(TCP, "10.78.0.20:5432").From.Addr(), "10.244.0.7")
	Reads(t, "who answers the office", laptop.Reaches(TCP, "10.77.0.20:443").Name, "web")
	Reads(t, "who answers the tunnel", s.user.Reaches(TCP, "10.244.0.7:80").Name, "pod")
	toSSHD := web.Send(TCP, "10.77.0.1:22")
	Reads(t, "who answers the office on the gateway", laptop.Reaches(TCP, "10.79.0.1:22").Name, "sshd")
	web.NeverSaw("an answer from sshd", func(f lab.Frame) bool { return f.From == toSSHD.To }, s.pod.Send(TCP, "10.77.0.20:443"))
	fromOffice := laptop.Send(TCP, "10.78.0.20:5432")
	db.ReceivesOnly(web.Send(TCP, "10.78.0.20:5432"), fromOffice)
	fromBackup := s.hosts["backup"].ControlOutward()
	s.Outside.ReceivesOnly(db.ControlOutward(), fromBackup)
}

// edit does by hand what step 3 says, and returns the spec.
func (s *movingSite) edit() *pb.Spec {
	imported := FromYAML(s.operate("cat gateway.yaml"))
	added := FromYAML(InManual(s.T, "migration.md", "## 3. Add the routes and the rules", "yaml"))
	proto.Merge(imported.GetNetworks()[0], added.GetNetworks()[0])
	added.Networks = nil
	proto.Merge(imported, added)
	return imported
}

func TestASiteMovesInAsTheManualSays(t *testing.T) {
	s := startSite(t)
	answers := s.answers()
	Mentions(t, strings.Join(answers, "\n"), "10.99.0.1 A db: NOERROR[db.\t0\tIN\tA\t10.78.0.20]", "172.16.5.5", "worker.site.internal.]")
	s.carriesTraffic()
	lost := map[string]func() []string{}
	for name, h := range s.hosts {
		lost[name] = h.WatchAddresses()
	}

	Equal(t, "what is not carried over", s.follow("## 2. Import"), InManual(t, "migration.md", "## 2. Import", "text"))
	example, err := os.ReadFile(InRepository("examples/site.yaml"))
	Check(t, err)
	Equal(t, "the spec", s.edit(), FromYAML(string(example)))
	s.File("gateway.yaml", string(example))
	s.follow("## 4. Switch")
	acks := map[string]int{}
	for name, h := range s.hosts {
		acks[name] = len(h.DHCPMessages(dhcpv4.MessageTypeAck))
	}
	Equal(t, "the answers at once", s.answers(), answers)
	s.carriesTraffic()

	s.follow("## 5. Remove the old rules")
	Omits(t, s.operate("iptables-nft-save"), "-A ", "DROP")
	s.carriesTraffic()
	udhcpcs := []string{"worker", "phone"}
	for _, udhcpc := range udhcpcs { // it would ask in six hours
		Check(t, s.clients[udhcpc].Cmd.Process.Signal(unix.SIGUSR1))
	}
	for name, h := range s.hosts {
		old, renewed := h.NthDHCP(dhcpv4.MessageTypeAck, 0), h.NthDHCP(dhcpv4.MessageTypeAck, acks[name])
		if slices.Contains(udhcpcs, name) { // its lease is short while it settles
			old.DeleteOption(dhcpv4.OptionIPAddressLeaseTime)
		}
		Equal(t, "the settings of "+name, settingsIn(renewed, old), settingsIn(old, old))
		Equal(t, "the addresses that "+name+" lost", lost[name](), nil)
		Equal(t, "the NAKs that "+name+" got", len(h.DHCPMessages(dhcpv4.MessageTypeNak)), 0)
	}
	Equal(t, "the answers after the renewals", s.answers(), answers)
	s.Converges()
	s.StopsWarning()
}
