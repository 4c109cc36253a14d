package specfile_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// samples returns the files of the matching testdata directories, by base name.
func samples(tb testing.TB, dir string) map[string][]byte {
	tb.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", dir, "*.yaml"))
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no samples in %s: %v", dir, err)
	}
	files := map[string][]byte{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		files[filepath.Base(path)] = data
	}
	return files
}

func changesBetween(t *testing.T, old, next *spec.Gateway) []*pb.Change {
	t.Helper()
	delta, err := old.Apply(next.Message())
	if err != nil {
		t.Fatal(err)
	}
	changes, _ := delta.Changes()
	return changes
}

func load(t *testing.T, data []byte) *spec.Gateway {
	t.Helper()
	g, err := specfile.Load(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestRespelledSamplesMeanTheSame(t *testing.T) {
	want := load(t, samples(t, "valid")["pat.yaml"])
	for name, data := range samples(t, "respelled") {
		t.Run(name, func(t *testing.T) {
			if changes := changesBetween(t, want, load(t, data)); len(changes) > 0 {
				t.Errorf("differs from pat.yaml: %v", changes)
			}
		})
	}
}

func TestInvalidSamples(t *testing.T) {
	want := map[string]string{
		"duplicate-mac.yaml":       `reservations[twin].mac: "02:77:00:00:00:0A" is already reserved in this network by reservations[db].mac`,
		"empty-sources.yaml":       `line 26: forwards[media].sources: is empty, which would match anything; list an entry, or remove the key if you mean that`,
		"empty.yaml":               `uplink: is required: name the public link by interface or mac`,
		"host-bits.yaml":           `networks[app].subnet: "10.77.0.1/24" has host bits set; did you mean 10.77.0.0/24?`,
		"misspelt-key.yaml":        `line 18: forwards[db-ssh]: unknown key "pubic_port"; did you mean "public_port"?`,
		"outside-subnet.yaml":      `reservations[db].ip: "10.99.0.20" is outside every network`,
		"port-conflict.yaml":       `forwards[web].public_port: "2020-2030" overlaps forwards[db-ssh].public_port`,
		"two-documents.yaml":       `line 27: a second document starts here, but a file holds one spec`,
		"unequal-range.yaml":       `forwards[media].private_port: "8000-8004" is 5 ports, but public_port is 10: give as many, or a single port`,
		"unknown-reservation.yaml": `forwards[db-ssh].reservation: "dbb" is not among the reservations`,
	}
	for name, data := range samples(t, "invalid") {
		if _, err := specfile.Load(bytes.NewReader(data)); err == nil || err.Error() != want[name] {
			t.Errorf("%s:\n got %v\nwant %s", name, err, want[name])
		}
	}
}

func TestRead(t *testing.T) {
	const wan = `uplink {interface: "wan0"}`
	for _, test := range []struct{ name, file, want string }{
		{"empty", "# nothing\n", ""},
		{"empty documents", "---\n---\nuplink: {interface: wan0}\n---\n# end\n", wan},
		{"BOM and CRLF", "\uFEFFuplink:\r\n  interface: wan0\r\n", wan},
		{"JSON with a BOM", "\uFEFF" + `{"uplink": {"addresses": ["192.0.2.1\/24"]}}`, `uplink {addresses: "192.0.2.1/24"}`},
		{"JSON with tabs", "\t{\n\t\"uplink\":\t{\n\t\t\"interface\": \"wan0\"\n\t}\n}\n", wan},
		{
			"compact JSON", `{"forwards":[{"publicPort":22,"shadowLocal":true,"name":null,"sources":["10.0.0.0\/8"]}]}`,
			`forwards {public_port: "22" shadow_local: true sources: "10.0.0.0/8"}`,
		},
		{
			"text as written", "reservations: [{name: no, mac: 021122334455, network: 1e3, ip: ' 0x10 '}]",
			`reservations {name: "no" mac: "021122334455" network: "1e3" ip: " 0x10 "}`,
		},
		{
			"typed values", `networks: [{masquerade: No, dhcp: {enabled: yes, probe: "false", mtu: 01400}}]`,
			`networks {masquerade: false dhcp {enabled: true probe: false mtu: 1400}}`,
		},
		{"empty keys", "uplink:\nforwards:\nnetworks: [{masquerade: ~, dhcp: null, domain: ''}]\ndns: {}", `networks {} dns {}`},
		{"lone value", "dns: {upstreams: 192.0.2.1}", `dns {upstreams: "192.0.2.1"}`},
		{
			"anchors and merges", `forwards:
- &a {name: a, protocol: tcp, private_port: 1, sources: &office [192.0.2.1]}
- &b {name: b, protocol: udp, reservation: r, sources: *office}
- {<<: [*a, *b], name: c, private_port: null}`,
			`forwards {name: "a" protocol: "tcp" private_port: "1" sources: "192.0.2.1"}
			forwards {name: "b" protocol: "udp" reservation: "r" sources: "192.0.2.1"}
			forwards {name: "c" protocol: "tcp" reservation: "r" sources: "192.0.2.1"}`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			want := &pb.Spec{}
			if err := prototext.Unmarshal([]byte(test.want), want); err != nil {
				t.Fatal(err)
			}
			got, err := specfile.Read(strings.NewReader(test.file))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestReadRefuses(t *testing.T) {
	mergeBomb := "forwards:\n- &m0 {}\n"
	for i := range 30 {
		mergeBomb += fmt.Sprintf("- &m%d {<<: [*m%d, *m%[2]d]}\n", i+1, i)
	}
	longBomb := "dns: {upstreams: [&a " + strings.Repeat("x", 1<<20) + strings.Repeat(", *a", 100) + "]}"

	for _, test := range []struct{ name, file, want string }{
		{"tab", "uplink:\n  interface: wan0\n\tmac: x\n", `line 3: found a tab character that violates indentation, in "\tmac: x"`},
		{"tab for all indentation", "uplink:\n\tinterface: wan0\n", "; indent with spaces"},
		{"no-break space", "uplink:\n  interface:\u00a0wan0\n  mac: x\n", "; line 2 has a no-break space"},
		{"indentation", "dns:\nnetworks:\n  - name: a\n    subnet: x\n   mac: y\nuplink:\n", "line 5: "},
		{"missing comma", "{\n\"uplink\": {\n\"mac\": \"a\"\n\"interface\": \"b\"\n}\n}\n", "line 3: "},
		{"unknown anchor", "dns:\nuplink: *a\nnetworks:\n", "line 2: unknown anchor"},
		{"syntax on the first line", "uplink: interface: wan0\n", "line 1: "},
		{"not a mapping", "hello", `line 1: expected keys and values, found "hello"`},
		{"duplicate key", "forwards:\n- public_port: 1\n  publicPort: 2", `line 3: forwards[0]: duplicate key "publicPort", first on line 2`},
		{"far from any key", "dns: {servers: []}", `line 1: dns: unknown key "servers"; the keys here are upstreams`},
		{"missing dash", "networks:\n  name: app", `line 2: networks: expected a list`},
		{"list for a value", "forwards: [{public_port: [1, 2], name: f}]", "forwards[f].public_port: expected a single value, found a list"},
		{"empty sources", "forwards: [{sources: [], name: f}]", "forwards[f].sources: is empty"},
		{"blank sources", "forwards: [{sources: ''}]", "forwards[0].sources: is empty"},
		{"empty entry", "forwards:\n- sources:\n  - # 192.0.2.1\n", "line 3: forwards[0].sources: has an empty entry"},
		{"tag", "uplink: {interface: !Ref Wan}", `line 1: uplink: the tag "!Ref" means nothing`},
		{"merge loop", "uplink: &a {<<: *a}", "merge keys form a loop"},
		{"merge bomb", mergeBomb, "the file expands to more than"},
		{"long text bomb", longBomb, "the file expands to more than"},
		{"too many problems", "dns: {" + strings.Repeat("x: 1, ", 20000) + "}", "reading stops here, after 10000 problems"},
		{"too large", strings.Repeat("#", spec.MaxBytes+1), "limit of 32 MiB"},
		{
			"all at once", "Uplink: {}\nnetworks:\n- masquerade: maybe\n  dhcp: {mtu: -1}\n  name: app",
			`line 1: unknown key "Uplink"; did you mean "uplink"?
line 3: networks[app].masquerade: expected true or false, found "maybe"
line 4: networks[app].dhcp.mtu: expected a whole number from 0 to 4294967295, found "-1"`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if _, err := specfile.Read(strings.NewReader(test.file)); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v\nwant %s", err, test.want)
			}
		})
	}
}

// Whatever loads must mean the same once written out, and with its defaults filled in.
func FuzzLoad(f *testing.F) {
	for _, data := range samples(f, "*") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := specfile.Load(bytes.NewReader(data))
		if err != nil {
			return
		}
		src := roundTrip(t, g.Message())
		for i, n := range g.Networks() {
			src.Networks[i] = n.Effective()
		}
		again, err := spec.Parse(src)
		if err != nil {
			t.Fatal(err)
		}
		if changes := changesBetween(t, g, again); len(changes) > 0 {
			t.Fatalf("the defaults changed %v", changes)
		}
	})
}
