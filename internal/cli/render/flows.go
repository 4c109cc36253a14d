package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Flows gives a row for each flow, the largest first.
func (v View) Flows(page *pb.ListFlowsResponse) string {
	if len(page.GetFlows()) == 0 {
		return "no flows\n"
	}
	flows := slices.SortedStableFunc(slices.Values(page.GetFlows()), func(a, b *pb.Flow) int {
		return cmp.Compare(b.GetSentBytes()+b.GetReceivedBytes(), a.GetSentBytes()+a.GetReceivedBytes())
	})
	t := newTable([]string{"PROTOCOL", "SOURCE", "DESTINATION", "SENT", "RECEIVED", "AGE"}, "TRANSLATION")
	for _, f := range flows {
		age := ""
		if f.GetStartTime() != nil {
			age = span(v.Now.Sub(f.GetStartTime().AsTime()))
		}
		source, destination := named(f.GetSource(), f.GetSourceName()), named(f.GetDestination(), f.GetDestinationName())
		t.row([]string{f.GetProtocol(), source, destination, size(f.GetSentBytes()), size(f.GetReceivedBytes()), age}, v.translation(f))
	}
	if page.GetNextPageToken() == "" {
		return t.String()
	}
	return fmt.Sprintf("%sthese are the first %d by source, of %d; narrow them, or give --all\n", t, len(flows), page.GetTotal())
}

func named(address, name string) string {
	if name == "" {
		return address
	}
	return address + " (" + name + ")"
}

func (v View) translation(f *pb.Flow) string {
	var parts []string
	for _, part := range [][2]string{{"from", f.GetTranslatedSource()}, {"to", f.GetTranslatedDestination()}, {"by", f.GetResource()}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	text := orElse(strings.Join(parts, " "), "-")
	if f.GetCut() {
		text += " " + v.paint(red, "(cut)")
	}
	return text
}

// Usage gives a row for each host.
func (View) Usage(usage *pb.ListHostUsageResponse) string {
	if len(usage.GetHosts()) == 0 {
		return "no host has a flow\n"
	}
	t := newTable([]string{"HOST", "ADDRESS", "NETWORK", "UP", "DOWN", "FLOWS", "SENT"}, "RECEIVED")
	for _, h := range usage.GetHosts() {
		t.row([]string{
			cmp.Or(h.GetName(), h.GetMac()), h.GetIp(), h.GetNetwork(), rate(h.GetSentBytesPerSecond()), rate(h.GetReceivedBytesPerSecond()),
			fmt.Sprint(h.GetFlows()), size(h.GetSentBytes()),
		}, size(h.GetReceivedBytes()))
	}
	if rest := int(usage.GetTotal()) - len(usage.GetHosts()); rest > 0 {
		return fmt.Sprintf("%sand %d more\n", t, rest)
	}
	return t.String()
}

func size(bytes uint64) string { return scaled(bytes) + "B" }

func rate(bytesPerSecond uint64) string { return scaled(8*bytesPerSecond) + "bit/s" }

// scaled gives "512 " or "1.5 M", for a unit to follow.
func scaled(n uint64) string {
	if n < 1000 {
		return fmt.Sprint(n, " ")
	}
	value := float64(n) / 1000
	prefixes := "kMGTPE"
	for value >= 999.95 {
		value /= 1000
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %c", value, prefixes[0])
}
