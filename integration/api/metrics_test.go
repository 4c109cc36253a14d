package api

import (
	"fmt"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func startWithMetrics(t *testing.T) *Gateway {
	t.Helper()
	gw := NewGateway(t)
	gw.Start("--metrics-listen", MetricsAddress)
	return gw
}

// measures waits for each line, given without "gwagent_", and returns the last scrape.
func measures(gw *Gateway, lines ...string) (scraped string) {
	gw.T.Helper()
	for _, line := range lines {
		Eventually(gw.T, "a scrape has "+line, func() bool {
			scraped = gw.Scrape()
			return strings.Contains(scraped, "\ngwagent_"+line+"\n")
		})
	}
	return scraped
}

func TestMetricsFollowTheSpecAndTheKernel(t *testing.T) {
	gw := startWithMetrics(t)
	Mentions(t, measures(gw, "generation 0", "converged 0", "reconcile_duration_seconds_count 0"), "go_goroutines", "process_open_fds")

	web := &pb.Forward{Name: "shopfront", Protocol: "tcp", PublicPort: "443", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.0/24"}}
	gw.Apply(web, &pb.Network{Name: "Later", Interface: "lan1", Subnet: "10.78.0.0/24"})
	scraped := measures(gw, "generation 1", "converged 0", `resources{kind="networks",state="pending"} 1`,
		`resources{kind="forwards",state="applied"} 1`, `resources{kind="uplink",state="applied"} 1`,
		`pool_addresses{family="ipv4",network="later"} 253`)
	Omits(t, scraped, "shopfront", "reconcile_duration_seconds_count 0\n", "conntrack_max_flows 0\n")

	gw.Apply(web)
	Omits(t, measures(gw, "generation 2", "converged 1"), `network="later"`)

	gw.Run("nft", "delete table inet gwagent")
	measures(gw, "drift_repairs_total 1", `dropped_packets_total{cause="SOURCE_NOT_LISTED"} 0`)
	gw.Outside.Send(TCP, "203.0.113.10:443")
	measures(gw, `dropped_packets_total{cause="SOURCE_NOT_LISTED"} 1`)

	gw.Run("nft", "table inet other { chain strict { type filter hook forward priority 0; policy drop; }; }")
	measures(gw, `warnings{reason="FOREIGN_DROP_POLICY"} 1`)
}

func TestMetricsFollowAHost(t *testing.T) {
	const app = `family="ipv4",network="app"`
	gw := startWithMetrics(t)
	hurried := &pb.Dhcp{RenewTime: "1s"}
	gw.Apply(hurried)
	a := gw.Host(MacA).Script()

	first := a.Lease().Address()
	measures(gw, `pool_addresses_used{`+app+`} 1`, `dhcp_received_total{`+app+`,type="discover"} 1`,
		`dhcp_sent_total{`+app+`,type="offer"} 1`, `dhcp_sent_total{`+app+`,type="ack"} 1`)

	gw.Apply(hurried, Reserved("database", MacA, "10.77.0.20"))
	measures(gw, `moves_pending{`+app+`} 1`, `moves_overdue{`+app+`} 1`, "move_duration_seconds_count 0")

	a.Nakked(lab.Rebind(first))
	a.Take(IP("10.77.0.20"))
	measures(gw, `moves_pending{`+app+`} 0`, `moves_overdue{`+app+`} 0`, `pool_addresses_used{`+app+`} 0`,
		"move_duration_seconds_count 1", `move_duration_seconds_bucket{le="1"} 0`)

	a.At("10.77.0.20").Resolve(GatewayIP, "database.priv")
	a.Resolve(GatewayIP, "nobody.priv")
	scraped := measures(gw, `dns_replies_total{network="app",rcode="NOERROR"} 1`, `dns_replies_total{network="app",rcode="NXDOMAIN"} 1`)
	Omits(t, scraped, "database", MacA, `type="nak"} 0`)
}

func TestMetricsCountDHCPv6(t *testing.T) {
	const app = `family="ipv6",network="app"`
	gw := startWithMetrics(t)
	gw.Apply(&pb.Network{Ipv6: &pb.Ipv6{Prefix: "fd77::/64"}})
	a := gw.Host(MacA)
	a.Run("ip", "address", "add", "fe80::a/64", "dev", "eth0", "nodad")

	solicit, err := dhcpv6.NewSolicit(a.MAC)
	Check(t, err)
	conn, err := a.Dial(Patiently(t), "udp", "[ff02::1:2%eth0]:547")
	Check(t, err)
	defer conn.Close()
	_, err = conn.Write(solicit.ToBytes())
	Check(t, err)
	measures(gw, `dhcp_received_total{`+app+`,type="solicit"} 1`, `dhcp_sent_total{`+app+`,type="advertise"} 1`)
}

func TestAScrapeDoesNotGrowWithTheForwards(t *testing.T) {
	gw := startWithMetrics(t)
	gw.Apply()
	few := measures(gw, "generation 1")

	many := &pb.Spec{}
	for i := range 10_000 {
		many.Forwards = append(many.Forwards, &pb.Forward{
			Name: fmt.Sprint("f", i), Protocol: []string{"tcp", "udp"}[i%2], PublicPort: fmt.Sprint(10_000 + i/2), Reservation: "db",
		})
	}
	gw.Apply(many, Reserved("db", MacA, "10.77.0.20"))
	scraped := measures(gw, `resources{kind="forwards",state="applied"} 10000`)
	Equal(t, "the number of series", strings.Count(scraped, "\ngwagent_"), strings.Count(few, "\ngwagent_"))
}
