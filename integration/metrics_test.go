package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const metricsAddress = "127.0.0.1:9100"

func startWithMetrics(t *testing.T) *gateway {
	t.Helper()
	gw := newGateway(t)
	gw.start("--metrics-listen", metricsAddress)
	return gw
}

func (gw *gateway) scrape() string {
	gw.t.Helper()
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return gw.lab.Gateway.Dial(ctx, network, address)
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: *patience}
	response, err := client.Get("http://" + metricsAddress + "/metrics")
	check(gw.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(gw.t, err)
	if response.StatusCode != http.StatusOK {
		gw.t.Fatalf("the scrape failed: %s", body)
	}
	return string(body)
}

// measures waits for each line, given without "gwagent_", and returns the last scrape.
func (gw *gateway) measures(lines ...string) (scraped string) {
	gw.t.Helper()
	for _, line := range lines {
		eventually(gw.t, "a scrape has "+line, func() bool {
			scraped = gw.scrape()
			return strings.Contains(scraped, "\ngwagent_"+line+"\n")
		})
	}
	return scraped
}

func TestMetricsFollowTheSpecAndTheKernel(t *testing.T) {
	gw := startWithMetrics(t)
	mentions(t, gw.measures("generation 0", "converged 0", "reconcile_duration_seconds_count 0"), "go_goroutines", "process_open_fds")

	web := &pb.Forward{Name: "shopfront", Protocol: "tcp", PublicPort: "443", PrivateIp: "10.77.0.20", Sources: []string{"192.0.2.0/24"}}
	gw.apply(web, &pb.Network{Name: "Later", Interface: "lan1", Subnet: "10.78.0.0/24"})
	scraped := gw.measures("generation 1", "converged 0", `resources{kind="networks",state="pending"} 1`,
		`resources{kind="forwards",state="applied"} 1`, `resources{kind="uplink",state="applied"} 1`,
		`pool_addresses{family="ipv4",network="later"} 253`)
	omits(t, scraped, "shopfront", "reconcile_duration_seconds_count 0\n", "conntrack_max_flows 0\n")

	gw.apply(web)
	omits(t, gw.measures("generation 2", "converged 1"), `network="later"`)

	gw.run("nft", "delete table inet gwagent")
	gw.measures("drift_repairs_total 1", `dropped_packets_total{cause="SOURCE_NOT_LISTED"} 0`)
	gw.outside.send(tcp, "203.0.113.10:443")
	gw.measures(`dropped_packets_total{cause="SOURCE_NOT_LISTED"} 1`)

	gw.run("nft", "table inet other { chain strict { type filter hook forward priority 0; policy drop; }; }")
	gw.measures(`warnings{reason="FOREIGN_DROP_POLICY"} 1`)
}

func TestMetricsFollowAHost(t *testing.T) {
	const app = `family="ipv4",network="app"`
	gw := startWithMetrics(t)
	hurried := &pb.Dhcp{RenewTime: "1s"}
	gw.apply(hurried)
	a := gw.host(macA).script()

	first := a.lease().Address()
	gw.measures(`pool_addresses_used{`+app+`} 1`, `dhcp_received_total{`+app+`,type="discover"} 1`,
		`dhcp_sent_total{`+app+`,type="offer"} 1`, `dhcp_sent_total{`+app+`,type="ack"} 1`)

	gw.apply(hurried, reserved("database", macA, "10.77.0.20"))
	gw.measures(`moves_pending{`+app+`} 1`, `moves_overdue{`+app+`} 1`, "move_duration_seconds_count 0")

	a.nakked(lab.Rebind(first))
	a.take(ip("10.77.0.20"))
	gw.measures(`moves_pending{`+app+`} 0`, `moves_overdue{`+app+`} 0`, `pool_addresses_used{`+app+`} 0`,
		"move_duration_seconds_count 1", `move_duration_seconds_bucket{le="1"} 0`)

	a.at("10.77.0.20").resolve(gatewayIP, "database.priv")
	a.resolve(gatewayIP, "nobody.priv")
	scraped := gw.measures(`dns_replies_total{network="app",rcode="NOERROR"} 1`, `dns_replies_total{network="app",rcode="NXDOMAIN"} 1`)
	omits(t, scraped, "database", macA, `type="nak"} 0`)
}

func TestMetricsCountDHCPv6(t *testing.T) {
	const app = `family="ipv6",network="app"`
	gw := startWithMetrics(t)
	gw.apply(&pb.Network{Ipv6: &pb.Ipv6{Prefix: "fd77::/64"}})
	a := gw.host(macA)
	a.run("ip", "address", "add", "fe80::a/64", "dev", "eth0", "nodad")

	solicit, err := dhcpv6.NewSolicit(a.MAC)
	check(t, err)
	conn, err := a.Dial(patiently(t), "udp", "[ff02::1:2%eth0]:547")
	check(t, err)
	defer conn.Close()
	_, err = conn.Write(solicit.ToBytes())
	check(t, err)
	gw.measures(`dhcp_received_total{`+app+`,type="solicit"} 1`, `dhcp_sent_total{`+app+`,type="advertise"} 1`)
}

func TestAScrapeDoesNotGrowWithTheForwards(t *testing.T) {
	gw := startWithMetrics(t)
	gw.apply()
	few := gw.measures("generation 1")

	many := &pb.Spec{}
	for i := range 10_000 {
		many.Forwards = append(many.Forwards, &pb.Forward{
			Name: fmt.Sprint("f", i), Protocol: []string{"tcp", "udp"}[i%2], PublicPort: fmt.Sprint(10_000 + i/2), Reservation: "db",
		})
	}
	gw.apply(many, reserved("db", macA, "10.77.0.20"))
	scraped := gw.measures(`resources{kind="forwards",state="applied"} 10000`)
	equal(t, "the number of series", strings.Count(scraped, "\ngwagent_"), strings.Count(few, "\ngwagent_"))
}

func TestTheAlertsAndTheDocsNameTheMetricsThatExist(t *testing.T) {
	gw := startWithMetrics(t)
	gw.apply()
	gw.run("nft", "table inet other { chain strict { type filter hook forward priority 0; policy drop; }; }")
	scraped := gw.measures("generation 1", `warnings{reason="FOREIGN_DROP_POLICY"} 1`)
	alerts, err := os.ReadFile("../monitoring/alerts.yaml")
	check(t, err)
	page, err := os.ReadFile("../docs/metrics.md")
	check(t, err)

	for _, name := range regexp.MustCompile(`gwagent_\w+`).FindAllString(string(alerts)+string(page), -1) {
		if !strings.Contains(scraped, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (gwagent_\w+)`).FindAllStringSubmatch(scraped, -1) {
		if !strings.Contains(string(page), "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}
