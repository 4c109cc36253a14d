package api

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// fieldValues sets fields of the rig's spec by path. In a list, a path means the first resource.
type fieldValues map[string]any

// fieldCase changes one field, and says what the wire shows before and after.
type fieldCase struct {
	given    fieldValues
	from, to any
	was, is  sight
}

// fieldCases needs an entry for every leaf field of the spec. See rigSpec for what each starts from.
var fieldCases = map[string]fieldCase{
	"uplink.interface": {from: "wan0", to: "spare0", was: uplinkIsWAN, is: uplinkIsSpare},
	"uplink.mac":       {given: fieldValues{"uplink.interface": ""}, from: "02:77:ff:00:00:00", to: LateMAC, was: uplinkIsWAN, is: uplinkIsSpare},
	"uplink.addresses": {
		given: fieldValues{"forwards.public_ip": "203.0.113.11"}, from: []string{}, to: []string{"203.0.113.11"},
		was: closedAt(TCP, "203.0.113.11:2023"), is: leads(TCP, "203.0.113.11:2023", "10.77.0.30:22"),
	},
	"uplink.primary": {
		given: fieldValues{"uplink.addresses": []string{"203.0.113.11"}}, from: "", to: "203.0.113.11",
		was: both(leavesFrom("203.0.113.10"), closedAt(TCP, "203.0.113.11:2023")),
		is:  both(leavesFrom("203.0.113.11"), leads(TCP, "203.0.113.11:2023", "10.77.0.30:22")),
	},

	// A network's name is only a handle, so what shows is that its hosts notice nothing.
	"networks.name":       {from: "app", to: "renamed", was: clientLeases, is: clientRenews},
	"networks.interface":  {from: "lan0", to: "spare0", was: networkIsOnLAN, is: networkIsOnSpare},
	"networks.mac":        {given: fieldValues{"networks.interface": ""}, from: "02:77:ff:00:00:01", to: LateMAC, was: networkIsOnLAN, is: networkIsOnSpare},
	"networks.subnet":     acks("10.77.0.0/24", "10.77.0.0/16", lab.Reply.SubnetMask, "ffffff00", "ffff0000"),
	"networks.address":    acks("10.77.0.1", "10.77.0.254", lab.Reply.Server, "10.77.0.1", "10.77.0.254"),
	"networks.masquerade": {from: false, to: true, was: staysIn, is: leavesFrom("203.0.113.10")},
	"networks.domain":     {from: "priv", to: "corp", was: resolves("db.priv", "10.77.0.20"), is: resolves("db.corp", "10.77.0.20")},

	"networks.dhcp.enabled": {from: false, to: true, was: clientIsIgnored, is: clientLeases},
	"networks.dhcp.dynamic": {from: false, to: true, was: both(clientIsIgnored, offers(MacA, "", "10.77.0.20")), is: clientLeases},
	"networks.dhcp.pool":    acks("10.77.0.100-10.77.0.100", "10.77.0.200-10.77.0.200", lab.Reply.Address, "10.77.0.100", "10.77.0.200"),
	"networks.dhcp.probe": {
		given: fieldValues{"networks.dhcp.pool": "10.77.0.31-10.77.0.33"}, from: false, to: true,
		was: offers(MacC, "10.77.0.31", "10.77.0.31"), is: offers("02:77:00:00:00:0d", "10.77.0.32", "10.77.0.33"),
	},
	"networks.dhcp.lease_time":         acks("1h", "2h", Timers, "[5s 2m0s 1h0m0s]", "[5s 2m0s 2h0m0s]"),
	"networks.dhcp.renew_time":         acks("4s", "3s", Timers, "[4s 2m0s 1h0m0s]", "[3s 2m0s 1h0m0s]"),
	"networks.dhcp.rebind_time":        acks("2m", "9m", Timers, "[5s 2m0s 1h0m0s]", "[5s 9m0s 1h0m0s]"),
	"networks.dhcp.settle_time":        acks("10m", "0s", Timers, "[5s 2m0s 1h0m0s]", "[30s 2m0s 1h0m0s]"),
	"networks.dhcp.push_default_route": acks(true, false, lab.Reply.Router, "[10.77.0.1]", "[]"),
	"networks.dhcp.push_dns":           acks(true, false, lab.Reply.DNS, "[10.77.0.1]", "[]"),
	"networks.dhcp.dns_servers":        acks([]string{}, []string{"198.51.100.53"}, lab.Reply.DNS, "[10.77.0.1]", "[198.51.100.53]"),
	"networks.dhcp.dns_search":         acks([]string{}, []string{"example.org"}, lab.Reply.DomainSearch, "[priv]", "[example.org]"),
	"networks.dhcp.relays":             {from: []string{}, to: []string{"none"}, was: relayIsServed, is: both(relayIsIgnored, clientLeases)},
	"networks.dhcp.mtu":                acks(uint32(0), uint32(1280), mtuOption, "[]", "[5 0]"),
	"networks.dhcp.routes.destination": acks("10.98.0.0/16", "10.99.0.0/16", extraRoute, "10.98.0.0/16 10.77.0.1", "10.99.0.0/16 10.77.0.1"),
	"networks.dhcp.routes.via":         acks("", "10.77.0.2", extraRoute, "10.98.0.0/16 10.77.0.1", "10.98.0.0/16 10.77.0.2"),

	"reservations.name": {from: "db", to: "sql", was: resolves("db.priv", "10.77.0.20"), is: both(resolves("sql.priv", "10.77.0.20"), resolves("db.priv"))},
	"reservations.network": {
		given: fieldValues{"reservations.ip": "", "networks.dhcp.pool": "10.77.0.100-10.77.0.100"}, from: "other", to: "app",
		was: resolves("db.priv"), is: both(resolves("db.priv", "10.77.0.100"), offers(MacA, "", "10.77.0.100")),
	},
	"reservations.mac": {from: MacA, to: MacC, was: clientLeases, is: offers(MacC, "", "10.77.0.20")},
	"reservations.ip":  {from: "10.77.0.20", to: "10.77.0.21", was: offers(MacA, "", "10.77.0.20"), is: offers(MacA, "", "10.77.0.21")},

	// A forward's name is only a handle too.
	"forwards.name":     {from: "ssh", to: "renamed", was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: leads(TCP, PublicSSH, "10.77.0.30:22")},
	"forwards.protocol": {from: "tcp", to: "udp", was: closedAt(UDP, PublicSSH), is: both(leads(UDP, PublicSSH, "10.77.0.30:22"), closedAt(TCP, PublicSSH))},
	"forwards.public_ip": {
		given: fieldValues{"uplink.addresses": []string{"203.0.113.11"}}, from: "", to: "203.0.113.11",
		was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: both(leads(TCP, "203.0.113.11:2023", "10.77.0.30:22"), closedAt(TCP, PublicSSH)),
	},
	"forwards.public_port": {
		from: "2023", to: "2024",
		was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: both(leads(TCP, "203.0.113.10:2024", "10.77.0.30:22"), closedAt(TCP, PublicSSH)),
	},
	"forwards.reservation": {
		given: fieldValues{"forwards.private_ip": "", "reservations.ip": "10.77.0.31"}, from: "db", to: "target",
		was: leads(TCP, PublicSSH, "10.77.0.31:22"), is: leads(TCP, PublicSSH, "10.77.0.30:22"),
	},
	"forwards.private_ip":   {from: "10.77.0.30", to: "10.77.0.31", was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: leads(TCP, PublicSSH, "10.77.0.31:22")},
	"forwards.private_port": {from: "22", to: "2222", was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: leads(TCP, PublicSSH, "10.77.0.30:2222")},
	"forwards.sources": {
		from: []string{"203.0.113.1"}, to: []string{"198.51.100.0/24"}, was: leads(TCP, PublicSSH, "10.77.0.30:22"), is: closedAt(TCP, PublicSSH),
	},
	"forwards.shadow_local": {from: false, to: true, was: yieldsToAListener, is: leads(TCP, PublicSSH, "10.77.0.30:22")},

	"dns.upstreams": {from: []string{"198.51.100.53"}, to: []string{"203.0.113.1"}, was: asks("198.51.100.53"), is: asks("203.0.113.1")},
}

func mtuOption(r lab.Reply) []byte { return r.Options.Get(dhcpv4.OptionInterfaceMTU) }

func extraRoute(r lab.Reply) string {
	for _, route := range r.ClasslessStaticRoute() {
		if !route.Dest.IP.IsUnspecified() {
			return route.Dest.String() + " " + route.Router.String()
		}
	}
	return ""
}

func TestEveryFieldOfTheSpecHasACase(t *testing.T) {
	leaves := leafPaths((&pb.Spec{}).ProtoReflect().Descriptor())
	slices.Sort(leaves)
	Equal(t, "the fields in fieldCases", slices.Sorted(maps.Keys(fieldCases)), leaves)
}

func TestEveryFieldChangesInPlaceOnTheWire(t *testing.T) {
	t.Parallel()
	for path, c := range fieldCases {
		t.Run(path, func(t *testing.T) {
			r := newRig(t)
			spec := rigSpec()
			apply := func(value any) *pb.ApplyResponse {
				setField(spec.ProtoReflect(), path, value)
				return r.ApplySpec(spec)
			}
			table := func() string {
				heading, _, _ := strings.Cut(r.Run("nft", "--handle", "list", "table", "inet", "gwagent"), "\n")
				return heading
			}
			for path, value := range c.given {
				setField(spec.ProtoReflect(), path, value)
			}

			apply(c.from)
			c.was(r)
			before := table()
			changes := apply(c.to).GetChanges()
			c.is(r)

			Equal(t, "the table and its handle", table(), before)
			if !strings.HasSuffix(path, ".name") {
				resource, _, _ := strings.Cut(path, ".")
				Mentions(t, strings.Join(changeLines(changes), "\n"), "UPDATE "+resource)
			}
		})
	}
}

func leafPaths(message protoreflect.MessageDescriptor) (paths []string) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if field.Message() == nil {
			paths = append(paths, field.TextName())
			continue
		}
		for _, below := range leafPaths(field.Message()) {
			paths = append(paths, field.TextName()+"."+below)
		}
	}
	return paths
}

func setField(m protoreflect.Message, path string, value any) {
	name, below, nested := strings.Cut(path, ".")
	switch field := m.Descriptor().Fields().ByTextName(name); {
	case nested && field.IsList():
		list := m.Mutable(field).List()
		if list.Len() == 0 {
			list.AppendMutable()
		}
		setField(list.Get(0).Message(), below, value)
	case nested:
		setField(m.Mutable(field).Message(), below, value)
	case field.IsList():
		m.Clear(field)
		for _, item := range value.([]string) {
			m.Mutable(field).List().Append(protoreflect.ValueOf(item))
		}
	default:
		m.Set(field, protoreflect.ValueOf(value))
	}
}
