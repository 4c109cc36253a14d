package oncall

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var db = Reserved("db", MacA, "10.77.0.20")

func flows(gw *Gateway, request *pb.ListFlowsRequest) *pb.ListFlowsResponse {
	gw.T.Helper()
	response, err := gw.API.ListFlows(Patiently(gw.T), request)
	Check(gw.T, err)
	return response
}

func TestAFlowHasItsNamesItsTranslationAndItsBytes(t *testing.T) {
	gw, a, _, x := TwoHosts(t, db)
	a.Serve("db", TCP, ":22")
	conn, _ := x.Connect(TCP, PublicSSH)
	Echoes(t, conn, 100_000)
	x.Receives(a.UDPFlow("10.77.0.20:4000", "198.51.100.7:9").Send())

	listed := flows(gw, &pb.ListFlowsRequest{Host: "DB", Port: 2023}).GetFlows()
	Equal(t, "the flows on that port", len(listed), 1)
	f := listed[0]
	if min(f.GetSentBytes(), f.GetReceivedBytes()) < 100_000 || f.GetStartTime() == nil {
		t.Errorf("it lacks its bytes or its age: %v", f)
	}
	Equal(t, "the flow", f, &pb.Flow{
		Protocol: "tcp", Source: conn.LocalAddr().String(), Destination: PublicSSH, TranslatedDestination: "10.77.0.20:22",
		Network: "app", Mac: MacA, Reservation: "db", Resource: "forwards[ssh]", DestinationName: "db",
		SentBytes: f.GetSentBytes(), ReceivedBytes: f.GetReceivedBytes(), StartTime: f.GetStartTime(),
	})
	Mentions(t, gw.CLI("flows").Exits(0), "10.77.0.20:4000 (db)", "from 203.0.113.10:", "to 10.77.0.20:22 by forwards[ssh]", " kB")

	var printed struct{ Flows []LogLine }
	Check(t, json.Unmarshal([]byte(gw.CLI("flows", "--json", "--port", "2023").Exits(0)), &printed))
	Equal(t, "whether it has the log's names", printed.Flows[0].Has("translated_destination=10.77.0.20:22", "mac="+MacA, "reservation=db"), true)

	gw.Apply(db)
	Mentions(t, gw.CLI("flows", "--port", "2023").Exits(0), "(cut)")
}

func TestFlowsAreFilteredInBothFamilies(t *testing.T) {
	gw := Start6(t, Masqueraded, Reserved6("db", MacA, "fd77::20"), Reserved("web", MacB, "10.77.0.21"))
	a, b := gw.Host(MacA).At("fd77::20"), gw.Host(MacB).At("10.77.0.21")
	gw.Outside.Receives(a.UDPFlow("[fd77::20]:4000", Peer6+":9").Send())
	gw.Outside.Receives(b.UDPFlow("10.77.0.21:4000", "198.51.100.7:9").Send())
	const ofA, ofB = "[fd77::20]:4000", "10.77.0.21:4000"
	for host, want := range map[string][]string{
		"": {ofB, ofA}, "db": {ofA}, MacB: {ofB}, "fd77::/64": {ofA}, "203.0.113.10": {ofB}, "198.51.100.7": {ofB}, "nobody": nil,
	} {
		var sources []string
		for _, f := range flows(gw, &pb.ListFlowsRequest{Host: host, Network: "app", Port: 9}).GetFlows() {
			sources = append(sources, f.GetSource())
		}
		Equal(t, "the flows of "+host, sources, want)
	}
	for _, bad := range []*pb.ListFlowsRequest{{Host: "10.77.0.256"}, {Network: "none"}, {Port: 65536}, {PageToken: "x"}} {
		_, err := gw.API.ListFlows(Patiently(t), bad)
		failsAs(t, err, "InvalidArgument INVALID_REQUEST")
	}
}

func TestPagesOfFlowsNeitherRepeatNorMissOne(t *testing.T) {
	gw := Start(t, CrowdedForward)
	gw.OpenFlows(2500, 5400)
	var sources []string
	for request := (&pb.ListFlowsRequest{PageSize: 300}); ; {
		page := flows(gw, request)
		for _, f := range page.GetFlows() {
			sources = append(sources, f.GetSource())
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			break
		}
	}
	opened := len(gw.EntryIDs("--proto", "udp", "--dport", "5400"))
	Equal(t, "the flows listed", len(sources), opened)
	Equal(t, "those that differ", len(slices.Compact(slices.Sorted(slices.Values(sources)))), opened)
	Mentions(t, gw.CLI("flows").Exits(0), fmt.Sprint("the first 1000 by source, of ", opened))
	Equal(t, "the rows with --all", strings.Count(gw.CLI("flows", "--all").Exits(0), "forwards[crowded]"), opened)
}

// uploads keeps a host sending until the test ends.
func uploads(h, to *Host) {
	near, far := h.Session("198.51.100.7:9000", to, ":9000")
	go io.Copy(io.Discard, far.Conn) //nolint:errcheck // It ends with the connection.
	h.Repeat(10*time.Millisecond, func() error {
		_, err := near.Conn.Write(make([]byte, 10_000))
		return err
	})
}

func TestTopRanksHostsByWhatTheySendNow(t *testing.T) {
	gw, a, b, x := TwoHosts(t, db)
	x.Serve("peer", TCP, ":80")
	earlier, _ := b.Connect(TCP, "198.51.100.7:80")
	Echoes(t, earlier, 10_000_000)
	uploads(a, x)

	usage, err := gw.API.ListHostUsage(Patiently(t), &pb.ListHostUsageRequest{})
	Check(t, err)
	busy, idle := usage.GetHosts()[0], usage.GetHosts()[1]
	Reads(t, "the first", []any{busy.GetName(), busy.GetMac(), busy.GetIp(), busy.GetFlows()}, "[db "+MacA+" 10.77.0.20 1]")
	if busy.GetSentBytesPerSecond() <= busy.GetReceivedBytesPerSecond() || idle.GetReceivedBytes() < 10_000_000 {
		t.Errorf("the counts are wrong: %v", usage)
	}
	Mentions(t, gw.CLI("top", "--limit", "1").Exits(0), "db", "bit/s", "and 1 more")
	Mentions(t, gw.CLI("top", "--json").Exits(0), `"sent_bytes_per_second"`)
}

func TestTheMetricsCountEachNetworksTraffic(t *testing.T) {
	gw := NewGateway(t)
	gw.Start("--metrics-listen", MetricsAddress)
	gw.Apply()
	uploads(gw.Host(MacA).At("10.77.0.20"), gw.Outside)
	Eventually(t, "more has come in than has gone out", func() bool {
		var in, out float64
		for line := range strings.Lines(gw.Scrape()) {
			_, _ = fmt.Sscanf(line, `gwagent_network_bytes_total{direction="in",network="app"} %g`, &in)
			_, _ = fmt.Sscanf(line, `gwagent_network_bytes_total{direction="out",network="app"} %g`, &out)
		}
		return out > 0 && in > 100_000 && in > 10*out
	})
}
