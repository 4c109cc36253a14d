package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var seed = flag.Uint64("seed", 1, "seeds the random specs, and the moments of kills")

func seeded(t *testing.T) *rand.Rand {
	t.Logf("-seed=%d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

func TestTheKernelStateOwesNothingToEarlierSpecs(t *testing.T) {
	gw, random := newGateway(t), seeded(t)
	boot := func() {
		gw.addLink("lan1", lateMAC)
		gw.addLink("lan2", "02:77:ff:00:00:03")
		gw.start()
	}
	apply := func(spec *pb.Spec) []string {
		t.Helper()
		if _, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: spec}); err != nil {
			t.Fatalf("%v\nis the answer to %v", err, spec)
		}
		return gw.kernelState()
	}

	specs, fresh := make([]*pb.Spec, 16), make([][]string, 16)
	for i := range specs {
		specs[i] = drawSpec(random).spec
		boot()
		fresh[i] = apply(specs[i])
		gw.replaceMachine()
	}

	boot()
	var previous *pb.Spec
	for range 80 {
		if random.IntN(8) == 0 {
			gw.agent.kill()
			gw.start()
		}
		i := random.IntN(len(specs))
		equal(t, "the kernel, against a fresh gateway's", apply(specs[i]), fresh[i])
		equal(t, "the drift reported", gw.status().GetActivity().GetLastDrift(), "")
		if t.Failed() {
			t.Fatalf("going from %v\nto %v", previous, specs[i])
		}
		previous = specs[i]
	}
}

// specGrowers each add one kind of resource to a random spec, and may use what
// the earlier ones added. They draw on few values, so that successive specs
// fight over the same links, addresses and ports.
var specGrowers = []func(*specDraw){
	(*specDraw).uplink,
	(*specDraw).networks,
	(*specDraw).reservations,
	(*specDraw).forwards,
	(*specDraw).outbound,
	(*specDraw).staticNATs,
	(*specDraw).ipv6,
	(*specDraw).firewall,
}

type specDraw struct {
	*rand.Rand
	spec    *pb.Spec
	subnets []string // the first three octets of each network
}

var drawnSubnets = []string{"10.77.0.", "10.78.0.", "10.79.0.", "172.16.0."}

func drawSpec(random *rand.Rand) *specDraw {
	d := &specDraw{Rand: random, spec: &pb.Spec{}}
	for _, grow := range specGrowers {
		grow(d)
	}
	return d
}

func oneOf[T any](d *specDraw, values ...T) T { return values[d.IntN(len(values))] }

// someOf returns a subset, in any order.
func someOf[T any](d *specDraw, values ...T) []T {
	return shuffled(d, values...)[:d.IntN(len(values)+1)]
}

func shuffled[T any](d *specDraw, values ...T) []T {
	d.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values
}

func (d *specDraw) uplink() {
	d.spec.Uplink = &pb.Uplink{
		Interface: "wan0",
		Addresses: someOf(d, oneOf(d, "203.0.113.11", "203.0.113.11/24"), "203.0.113.12", "192.0.2.1/28", "192.0.2.2/28", "2001:db8::10/64"),
	}
}

func (d *specDraw) networks() {
	subnets, names := shuffled(d, slices.Clone(drawnSubnets)...), shuffled(d, "app", "db", "web", "ops")
	for i, link := range someOf(d, "lan0", "lan1", "lan2", "absent0") {
		d.subnets = append(d.subnets, subnets[i])
		d.spec.Networks = append(d.spec.Networks, &pb.Network{
			Name: names[i], Interface: link,
			Subnet:     subnets[i] + oneOf(d, "0/24", "0/25"),
			Address:    oneOf(d, "", subnets[i]+"126"),
			Masquerade: oneOf(d, nil, new(true), new(false)),
			Dhcp:       &pb.Dhcp{Enabled: oneOf(d, nil, new(false))},
		})
	}
}

// Each reservation has an address, because a pin is meant to depend on history.
func (d *specDraw) reservations() {
	for _, subnet := range d.subnets {
		for _, last := range someOf(d, "20", "21", "22") {
			n := len(d.spec.Reservations)
			d.spec.Reservations = append(d.spec.Reservations,
				&pb.Reservation{Name: fmt.Sprint("host", n), Mac: fmt.Sprintf("02:00:00:00:00:%02x", n), Ip: subnet + last})
		}
	}
}

func (d *specDraw) forwards() {
	if len(d.subnets) == 0 {
		return
	}
	for i, first := range someOf(d, 1000, 1010, 1020, 1030, 1040, 1050, 1060, 1070) {
		first += d.IntN(5)
		width := oneOf(d, 0, 0, 4)
		f := &pb.Forward{
			Name:        fmt.Sprint("forward", i),
			Protocol:    oneOf(d, "", "tcp", "udp"),
			PublicIp:    oneOf(d, "", "", "203.0.113.10", "203.0.113.11", "192.0.2.2"),
			PublicPort:  fmt.Sprint(first, "-", first+width),
			PrivatePort: oneOf(d, "", "22", fmt.Sprint(8000, "-", 8000+width)),
			Sources:     someOf(d, "198.51.100.0/24", "198.51.100.7", oneOf(d, "198.51.101.0/24", "0.0.0.0/0")),
		}
		if len(d.spec.Reservations) > 0 && oneOf(d, true, false) {
			f.Reservation = oneOf(d, d.spec.Reservations...).GetName()
		} else {
			f.PrivateIp = oneOf(d, d.subnets...) + oneOf(d, "30", "31")
		}
		d.spec.Forwards = append(d.spec.Forwards, f)
	}
}

func (d *specDraw) outbound() {
	for i, subnet := range d.subnets {
		public := someOf(d, "203.0.113.10", "203.0.113.11", "203.0.113.12")
		active := oneOf(d, len(public), d.IntN(len(public)+1))
		d.spec.Networks[i].Nat = &pb.NetworkNat{
			Addresses: public[:active], Draining: public[active:],
			Sources:               oneOf(d, nil, someOf(d, subnet+"20", subnet+"22-"+subnet+"30", subnet+"64/27")),
			MaxConnectionsPerHost: oneOf[uint32](d, 0, 1000, 2000),
		}
	}
	d.spec.Nat = &pb.Nat{Timeouts: &pb.NatTimeouts{Udp: oneOf(d, "", "45s", "5m"), TcpTransitory: oneOf(d, "", "50s")}}
}

func (d *specDraw) staticNATs() {
	if len(d.subnets) == 0 {
		return
	}
	byAddress := &pb.StaticNat{Name: "by-address", PrivateIp: oneOf(d, d.subnets...) + oneOf(d, "30", "31")}
	candidates := []*pb.StaticNat{byAddress}
	if len(d.spec.Reservations) > 0 {
		candidates = append(candidates, &pb.StaticNat{Name: "by-name", Reservation: oneOf(d, d.spec.Reservations...).GetName()})
	}
	public := shuffled(d, "192.0.2.1", "192.0.2.2")
	for i, s := range oneOf(d, candidates, someOf(d, candidates...)) {
		s.PublicIp = public[i]
		d.spec.StaticNats = append(d.spec.StaticNats, s)
	}
}

// stem6 begins the IPv6 addresses of the network that has this subnet.
func stem6(subnet string) string {
	return map[string]string{"10.77.0.": "fd77::", "10.78.0.": "fd78::", "10.79.0.": "2001:db8:79::", "172.16.0.": "2001:db8:16::"}[subnet]
}

// ipv6 gives most networks a prefix, and some of them a forward.
func (d *specDraw) ipv6() {
	d.spec.Uplink.Addresses = append(d.spec.Uplink.Addresses, someOf(d, "2001:db8::11")...)
	for i, subnet := range d.subnets {
		if d.IntN(4) == 0 {
			continue
		}
		stem := stem6(subnet)
		d.spec.Networks[i].Ipv6 = &pb.Ipv6{Prefix: stem + "/64", Address: oneOf(d, "", stem+"126"), Routed: oneOf(d, nil, new(true), new(false))}
		f := &pb.Forward{
			Name: fmt.Sprint("ipv6-", i), Protocol: oneOf(d, "", "tcp", "udp"),
			PublicIp: oneOf(d, "2001:db8::10", "2001:db8::11"), PublicPort: fmt.Sprint(1000+10*i, "-", 1000+10*i+oneOf(d, 0, 4)),
			PrivateIp: stem + "30", PrivatePort: oneOf(d, "", "22"), Sources: someOf(d, "2001:db8:ffff::/48", "fd77::/64"),
		}
		for _, r := range d.spec.Reservations {
			if last, ours := strings.CutPrefix(r.GetIp(), subnet); ours {
				if r.Ipv6 = stem + last; oneOf(d, true, false) {
					f.PrivateIp, f.Reservation = "", r.GetName()
				}
			}
		}
		d.spec.Forwards = append(d.spec.Forwards, someOf(d, f)...)
	}
}

// ruleBlocks are what random rules match on.
var ruleBlocks = []string{
	"0.0.0.0/0", "198.51.100.7", "203.0.113.0/28", "192.0.2.1", "192.0.2.2", "169.254.77.0/24", "169.0.0.0/8",
	"10.77.0.0/24", "10.78.0.20/31", "10.79.0.30", "10.88.0.0/16", "172.16.0.0/27",
	"::/0", "2001:db8:ffff::7", "2001:db8::/64", "fd77::/64", "fd78::20/127", "2001:db8:79::30", "2001:db8:16::/48", "2001:db8:88::/48",
}

func (d *specDraw) firewall() {
	d.spec.Firewall = &pb.Firewall{DefaultIngress: oneOf(d, "", "allow", "drop"), DefaultEgress: oneOf(d, "", "allow", "drop")}
	blocks := func() []string {
		some := someOf(d, slices.Clone(ruleBlocks)...)
		stem := oneOf(d, oneOf(d, drawnSubnets...), stem6(oneOf(d, drawnSubnets...)))
		return oneOf(d, nil, nil, nil, some, some, slices.Concat(some, longList(stem+"%d", 1, 41)))
	}
	for i := range d.IntN(16) {
		r := &pb.FirewallRule{
			Name:      fmt.Sprint("rule", i),
			Direction: oneOf(d, "ingress", "egress", "internal"),
			Action:    oneOf(d, "", "allow", "drop", "reject"),
			Priority:  oneOf(d, nil, nil, new(uint32(0)), new(uint32(2000))),
			Protocol:  oneOf(d, "", "all", "tcp", "udp", "both", "icmp", "253"),
			Sources:   blocks(), Destinations: blocks(),
		}
		switch r.Protocol {
		case "tcp", "udp", "both":
			r.Ports = someOf(d, "1-22", "443", "1000-1019", "1030-1049", "1060-1062", "1070-65535")
			if d.IntN(4) == 0 {
				r.Ports = append(r.Ports, longList("%d", 1001, 1079)...)
			}
		case "icmp":
			r.IcmpType, r.IcmpCode = oneOf(d, nil, new(uint32(8)), new(uint32(13)), new(uint32(128))), oneOf(d, nil, nil, new(uint32(1)))
		}
		d.spec.FirewallRules = append(d.spec.FirewallRules, r)
	}
}
