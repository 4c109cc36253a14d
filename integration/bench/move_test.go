package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/proto"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var moveSamples = flag.Int("moves", 3, "how many moves a benchmark times for each client")

// BenchmarkMove times moves, from the write to the address on the host's link.
// Each write comes at the worst moment, just after a renewal.
func BenchmarkMove(b *testing.B) {
	*Patience = max(*Patience, 3*time.Minute) // two udhcpcs take over a minute to swap
	var rows []func() string
	for _, c := range []struct {
		name           string
		dhcp           *pb.Dhcp
		hosts          int
		target, udhcpc time.Duration
	}{
		{"within settle_time", &pb.Dhcp{}, 1, 8 * time.Second, 35 * time.Second},
		{"after it (settle_time: 0s)", &pb.Dhcp{SettleTime: "0s"}, 1, 36 * time.Second, 0},
		{"swap within settle_time", &pb.Dhcp{}, 2, 22 * time.Second, 0},
	} {
		for _, client := range StockClients {
			target := c.target
			if client == "udhcpc" {
				target = c.udhcpc
				if c.dhcp.GetSettleTime() != "" {
					continue // it would wait half an hour
				}
			}
			rows = append(rows, func() string {
				return c.name + "\t" + client + "\t" + againstTarget(timeMoves(b, overIPv4, client, c.dhcp, c.hosts), target)
			})
		}
	}
	printRows(b, "MOVE\tCLIENT\tMEDIAN\tWORST\tTARGET", rows)
}

// BenchmarkMoveIPv6 does the same with dual-stack hosts, until the new address is usable and the old one gone.
func BenchmarkMoveIPv6(b *testing.B) {
	var rows []func() string
	for _, c := range []struct {
		name   string
		dhcp   *pb.Dhcp
		hosts  int
		target time.Duration
	}{
		{"within settle_time", &pb.Dhcp{}, 1, 12 * time.Second},
		{"after it (settle_time: 0s)", &pb.Dhcp{SettleTime: "0s"}, 1, 0},
		{"swap within settle_time", &pb.Dhcp{}, 2, 0},
	} {
		for _, client := range DualStackClients {
			rows = append(rows, func() string {
				return c.name + "\t" + client + "\t" + againstTarget(timeMoves(b, overIPv6, client, c.dhcp, c.hosts), c.target)
			})
		}
	}
	printRows(b, "IPV6 MOVE\tCLIENT\tMEDIAN\tWORST\tTARGET", rows)
}

// moveFamily is what differs between the moves of the two IP versions.
type moveFamily struct {
	network *pb.Network
	stem    string
	reserve func(name, mac, address string) *pb.Reservation
	renews  func(*Host)
	args    []string
}

var (
	overIPv4 = moveFamily{&pb.Network{}, "10.77.0.", Reserved, (*Host).Renews, nil}
	overIPv6 = moveFamily{Masqueraded, "fd77::", Reserved6, (*Host).Renews6, []string{"--dual-stack"}}
)

// timeMoves moves one host, or two, back and forth between two addresses.
func timeMoves(b *testing.B, f moveFamily, client string, dhcp *pb.Dhcp, count int) (took []time.Duration) {
	gw := Start(b, dhcp)
	var hosts []*Host
	for _, mac := range []string{MacA, MacB}[:count] {
		hosts = append(hosts, gw.Host(mac))
	}
	turn := func(n int) {
		parts := []proto.Message{f.network, dhcp}
		want := map[*Host]string{}
		for i, h := range hosts {
			want[h] = fmt.Sprint(f.stem, 20+(n+i)%2)
			parts = append(parts, f.reserve(fmt.Sprint("host", i), h.MAC.String(), want[h]))
		}
		gw.Apply(parts...)
		if n == 0 {
			for _, h := range hosts {
				h.StartClient(client, f.args...)
			}
		}
		gw.AllMoveTo(want)
	}

	turn(0)
	for n := 1; n <= *moveSamples; n++ {
		f.renews(hosts[n%count])
		began := time.Now()
		turn(n)
		took = append(took, time.Since(began))
	}
	return took
}

func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func againstTarget(samples []time.Duration, target time.Duration) string {
	worst := slices.Max(samples)
	verdict := fmt.Sprint(target, ", met")
	if target == 0 {
		verdict = "none"
	} else if worst > target {
		verdict = fmt.Sprint(target, ", MISSED")
	}
	return fmt.Sprintf("%.1fs\t%.1fs\t%s", median(samples).Seconds(), worst.Seconds(), verdict)
}

// BenchmarkRenewals shows what a young lease costs a guest, at its stock log level.
func BenchmarkRenewals(b *testing.B) {
	const renewals = 7
	b.Setenv("STOCK_LOGS", "1")
	var rows []func() string
	for _, client := range StockClients {
		rows = append(rows, func() string {
			h := Start(b).Host(MacA)
			process := h.StartClient(client)
			h.Renews()
			var gaps []time.Duration
			var lines []int
			for range renewals {
				began := time.Now()
				before := strings.Count(process.Output(), "\n")
				h.Renews()
				gaps, lines = append(gaps, time.Since(began)), append(lines, strings.Count(process.Output(), "\n")-before)
			}
			return fmt.Sprintf("%s\t%.1fs\t%d", client, median(gaps).Seconds(), median(lines))
		})
	}
	printRows(b, "CLIENT\tRENEWS EVERY\tLOG LINES EACH TIME", rows)
}

// printRows works the rows out side by side, since each mostly waits, and prints a table.
func printRows(b *testing.B, header string, rows []func() string) {
	lines := make([]string, len(rows))
	var running sync.WaitGroup
	for i, row := range rows {
		running.Go(func() { lines[i] = row() })
	}
	running.Wait()
	b.ReportMetric(0, "ns/op")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n%s\n", header, strings.Join(lines, "\n"))
	Check(b, table.Flush())
}
