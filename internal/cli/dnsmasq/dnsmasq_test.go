package dnsmasq

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The cases write the MACs 02:00:00:00:00:0a and so on as @a.
var macs = strings.NewReplacer("@", "02:00:00:00:00:0")

func gateway(t *testing.T, networks int) *spec.Gateway {
	t.Helper()
	g, err := spec.Parse(&pb.Spec{
		Uplink: &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{
			{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/24", Ipv6: &pb.Ipv6{Prefix: "fd00::/64"}},
			{Name: "lab", Interface: "lan1", Subnet: "10.1.0.0/24"},
		}[:networks],
		Reservations: []*pb.Reservation{{Name: "old", Mac: "02:00:00:00:00:0f", Ip: "10.0.0.99"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// importText imports one file, 50 seconds after 1970 began. Others on the machine are given as a path and a text each.
func importText(t rapid.TB, file string, into *spec.Gateway, others ...string) *Result {
	t.Helper()
	machine := fstest.MapFS{}
	for other := range slices.Chunk(others, 2) {
		machine[other[0]] = &fstest.MapFile{Data: []byte(macs.Replace(other[1]))}
	}
	input := Input{Reader: strings.NewReader(file), Path: "/etc/dnsmasq.conf"}
	result, err := Import([]Input{input}, Options{Into: into, Machine: machine, Dir: "/etc", Now: time.Unix(50, 0)})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestImport(t *testing.T) {
	for _, c := range []struct {
		name, file string
		networks   int // of the spec, if there is one
		others     []string
		want       string
		losses     []string // how each begins
	}{
		{name: "any order", file: `dhcp-host = "db", [fd00::3] ,10.0.0.3,id:*,01-@A`, want: "db @a 10.0.0.3 fd00::3"},
		{name: "a BOM, comments and line ends", file: "\ufeff@a,10.0.0.3,db\r\n\r\n # @b,10.0.0.4\r@c,10.0.0.5,web # old\r\n", want: "db @a 10.0.0.3; web @c 10.0.0.5"},
		{
			name: "a whole configuration", file: "no-resolv\ndhcp-range=10.0.0.9,10.0.0.99\nconf-dir=/etc/x\ndhcp-host=@a,10.0.0.3", want: "host-02000000000a @a 10.0.0.3",
			losses: []string{`1: skipped: "no-resolv"`, `2: skipped: "dhcp-range"`, `2: skipped: "/etc/hosts" cannot be read`, `3: skipped: "/etc/x" cannot be read`},
		},
		{
			name: "fields without an equal", file: "@a,@b,id:x,set:red,tag:blue,10.0.0.3,[fd00::4/126],[fd00::9],[::5],db,infinite", want: "db @a 10.0.0.3 fd00::4",
			losses: []string{
				`1: changed: "@b"`, `1: changed: "id:x"`, `1: changed: "tag:blue"`,
				"1: changed: of fd00::4/126", `1: changed: "[fd00::9]"`, `1: changed: "[::5]"`, `1: changed: "infinite"`, `1: changed: "set:red"`,
			},
		},
		{
			name: "lines without an equal", file: "@a,ignore\n02:00:00:00:*:*,10.0.0.3\nlap,10.0.0.4\n06-@a,10.0.0.5\n@a,10.0.0.300\n@b,wap",
			losses: []string{
				`1: skipped: "ignore"`, `2: skipped: "02:00:00:00:*:*" is a wildcard`, "3: skipped: it has no MAC",
				`4: skipped: "06-@a" is not an Ethernet`, `5: skipped: "10.0.0.300"`, "6: skipped: it has no address",
			},
		},
		{
			name: "a host's last line wins, and an address's first", file: "@a,10.0.0.3\n@a,10.0.0.3\n@a,[fd00::3],db\n@a,10.0.0.4\n@b,10.0.0.3",
			want:   "db @a 10.0.0.4 fd00::3",
			losses: []string{"1: skipped: dnsmasq serves @a by line 4", "2: skipped: dnsmasq has 10.0.0.3", "5: skipped: dnsmasq has 10.0.0.3 from line 1"},
		},
		{
			name: "each family has its last line", file: "@a,10.0.0.3,[fd00::3],db\n@a,10.0.0.4", want: "db @a 10.0.0.4 fd00::3",
			losses: []string{"1: changed: dnsmasq serves @a by line 2"},
		},
		{
			name: "a later line without an address makes a host dynamic", file: "@a,10.0.0.3,db\n@a,web\n100 @a 10.0.0.150 web *", want: "web @a 10.0.0.150",
			losses: []string{"1: skipped: dnsmasq serves @a by line 2"},
		},
		{
			name: "the MAC that a line still serves", file: "@a,@b,10.0.0.3,db\n@a,10.0.0.4,web", want: "db @b 10.0.0.3; web @a 10.0.0.4",
			losses: []string{"1: changed: dnsmasq serves @a by line 2"},
		},
		{
			name: "included files", want: "a @a 10.0.0.5; b @b 10.0.0.7; c @c 10.0.0.9",
			file: "dhcp-hostsfile=first\ndhcp-hostsfile=/etc/second\nconf-dir=/etc/d, *.conf\nconf-file=\"/etc/dnsmasq.conf\"\ndhcp-host=@b,10.0.0.6",
			others: []string{
				"etc/d/2.conf", "dhcp-host=@a,10.0.0.5,a\nconf-dir=/etc/d,.old", "etc/d/1.conf", "dhcp-host=@a,10.0.0.4",
				"etc/d/3.old", "dhcp-host=@a,ignore", "etc/d/4.conf~", "dhcp-host=@a,ignore", "etc/d/.5.conf", "dhcp-host=@a,ignore",
				"etc/first", "@b,10.0.0.7,b\n@c,10.0.0.9,c", "etc/second", "@c,10.0.0.8",
			},
			losses: []string{
				"5: skipped: dnsmasq serves @b by /etc/first, line 1", "/etc/d/1.conf, line 1: skipped: dnsmasq serves @a by /etc/d/2.conf, line 1",
				"/etc/second, line 1: skipped: dnsmasq serves @c",
			},
		},
		{name: "an ethers file by itself", file: "@a  10.0.0.20\n@b\t10.0.0.21 # web", want: "host-02000000000a @a 10.0.0.20; host-02000000000b @b 10.0.0.21"},
		{
			name: "ethers and hosts complete each other", file: "read-ethers\ndhcp-range=10.0.0.9,10.0.0.99\naddn-hosts=/etc/more\ndhcp-host=lap,10.0.0.5\ndhcp-host=@d,10.0.0.6,d",
			others: []string{
				"etc/ethers", "@a 10.0.0.3\n@b web\n@c lap\n@d 10.0.0.7\n@e 10.0.0.3\n@e 10.0.0.8 e",
				"etc/hosts", "127.0.0.1 localhost web\n10.0.0.3 db", "etc/more", "10.0.0.4 www.example.com WEB\nfd00::4 web",
			},
			want: "db @a 10.0.0.3; web @b 10.0.0.4 fd00::4; lap @c 10.0.0.5; d @d 10.0.0.7",
			losses: []string{
				`2: skipped: "dhcp-range"`, "5: changed: dnsmasq amends it by /etc/ethers, line 4",
				"/etc/ethers, line 5: skipped: dnsmasq has this address", "/etc/ethers, line 6: skipped: a line of an ethers file",
			},
		},
		{
			name: "no-hosts", file: "no-hosts\ndhcp-range=10.0.0.9,10.0.0.99\ndhcp-host=@a,10.0.0.3", others: []string{"etc/hosts", "10.0.0.3 db"},
			want: "host-02000000000a @a 10.0.0.3", losses: []string{`2: skipped: "dhcp-range"`},
		},
		{
			name: "leases that are ignored, have ended or never end", want: "c @c 10.0.0.5",
			file: "dhcp-host=@a,ignore\n100 @a 10.0.0.3 a *\n49 @b 10.0.0.4 b *\n0 @c 10.0.0.5 c *",
			losses: []string{
				`1: skipped: "ignore"`, "2: skipped: dnsmasq ignores @a by line 1",
				"3: skipped: the lease ended at 1970-01-01T00:00:49Z", "4: warning: a host with an infinite lease never asks again",
			},
		},
		{
			name: "names", file: "@a,10.0.0.3,db.example.com\n@c,10.0.0.5,DB\n@b,10.0.0.4,db\n@d,10.0.0.6,Pat's PC",
			want:   "db-02000000000a @a 10.0.0.3; db @b 10.0.0.4; DB-02000000000c @c 10.0.0.5; Pat-s-PC @d 10.0.0.6",
			losses: []string{`1: changed: the name "db.example.com" is not`, `2: changed: the name "DB" is taken`, "4: changed: the name"},
		},
		{
			name: "leases",
			file: "100 @a 10.0.0.9 db *\n200 @a 10.0.0.3 db 01:@a\n0 @b 10.0.0.4 * ff:00:00:00:07:00:02:00:00:ab:11\nduid 00:03:00:01:@e\n" +
				"300 7 fd00::3 db 00:01:00:01:2a:2b:2c:2d:@a\n300 7 fd00::4 * 00:02:00:00:ab:11\n300 7 fd00::5 six 00:03:00:01:@c\n" +
				"300 7 fd00::6 * 00:04:aa:bb\n300 T7 fd00::7 * 00:03:00:01:@d\n300 @d 10.0.0.7",
			want: "db @a 10.0.0.3 fd00::3; host-02000000000b @b 10.0.0.4 fd00::4; six @c fd00::5",
			losses: []string{
				"1: skipped: @a cannot have 10.0.0.9", "3: warning", "4: skipped: the server's", "7: changed: the MAC @c",
				"8: skipped: neither", "9: skipped: fd00::7 is a temporary", "10: skipped: a lease has",
			},
		},
		{
			name: "clones that share a DUID",
			file: "100 @a 10.0.0.3 a ff:00:00:00:07:00:03:00:01:@a\n100 @b 10.0.0.4 b ff:00:00:00:07:00:03:00:01:@a\n" +
				"90 @a 10.0.0.3 a ff:00:00:00:07:00:03:00:01:@a\n100 7 fd00::3 * 00:03:00:01:@a",
			want: "a @a 10.0.0.3; b @b 10.0.0.4", losses: []string{"4: skipped: neither"},
		},
		{name: "a pin in the only network", networks: 1, file: "@a,wap", want: "wap app @a"},
		{
			name: "fitted to a spec", networks: 2,
			file: "@a,10.0.0.3,[fd99::3],db\n@a,10.1.0.3,old\n@b,10.9.0.3,far\n@c,10.0.0.1,gw\n@d,10.0.0.99,x\n@f,10.0.0.8,y",
			want: "db @a 10.0.0.3; old-02000000000a @a 10.1.0.3",
			losses: []string{
				"1: changed: the host's IPv6", `2: changed: the name "old" is taken`, `3: skipped: "10.9.0.3"`,
				`4: skipped: "10.0.0.1"`, `5: skipped: "10.0.0.99" is already`, `6: skipped: "@f" is already`,
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var into *spec.Gateway
			if c.networks > 0 {
				into = gateway(t, c.networks)
			}
			result := importText(t, macs.Replace(c.file), into, c.others...)
			var hosts []string
			for _, r := range result.Reservations {
				hosts = append(hosts, strings.Join(strings.Fields(fmt.Sprintln(r.Name, r.Network, r.Mac, r.Ip, r.Ipv6)), " "))
			}
			if got, want := strings.Join(hosts, "; "), macs.Replace(c.want); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			begins := func(l Loss, start string) bool {
				return strings.HasPrefix(strings.TrimPrefix(l.String(), "line "), macs.Replace(start))
			}
			if !slices.EqualFunc(result.Losses, c.losses, begins) {
				t.Errorf("got the losses %q, want %q", result.Losses, c.losses)
			}
		})
	}
}

func TestTheResultIsValidAndNoAddressIsLostSilently(t *testing.T) {
	into := gateway(t, 2)
	addresses := []string{"10.0.0.1", "10.0.0.3", "10.0.0.4", "10.0.0.99", "10.1.0.3", "10.9.0.3", "[fd00::3]", "[fd00::4]", "[fd99::3]"}
	others := []string{"@a", "@b", "@c", "@f", "db", "DB", "old", "host-02000000000a", "é", strings.Repeat("x", 70), "1h", "ignore"}
	lines := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(slices.Concat(addresses, others, others[:4])), 1, 4), 1, 10)

	rapid.Check(t, func(t *rapid.T) {
		drawn := lines.Draw(t, "lines")
		file := ""
		for _, fields := range drawn {
			file += "dhcp-host=" + macs.Replace(strings.Join(fields, ",")) + "\n"
		}
		result := importText(t, file, into)
		joined := proto.CloneOf(into.Message())
		joined.Reservations = append(joined.Reservations, result.Reservations...)
		if _, err := spec.Parse(joined); err != nil {
			t.Fatal(err)
		}
		for i, fields := range drawn {
			reported := slices.ContainsFunc(result.Losses, func(l Loss) bool { return l.at.line == i+1 })
			for _, field := range fields {
				carried := slices.ContainsFunc(result.Reservations, func(r *pb.Reservation) bool { return r.Ip == field || "["+r.Ipv6+"]" == field })
				if slices.Contains(addresses, field) && !carried && !reported {
					t.Fatalf("%s of line %d is lost", field, i+1)
				}
			}
		}
	})
}

func TestTheLimitIsForAllFilesTogether(t *testing.T) {
	half := &fstest.MapFile{Data: bytes.Repeat([]byte("#"), spec.MaxBytes/2+1)}
	input := Input{Reader: strings.NewReader("conf-dir=/d")}
	_, err := Import([]Input{input}, Options{Machine: fstest.MapFS{"d/1": half, "d/2": half}})
	if !errors.Is(err, errTooLarge) {
		t.Errorf("got %v, want %v", err, errTooLarge)
	}
}
