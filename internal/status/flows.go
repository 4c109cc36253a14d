package status

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// FlowFilter selects flows. A zero field matches all.
type FlowFilter struct {
	After   FlowKey
	Network *spec.Network
	Port    uint16

	// At most one of these names a host.
	Within netip.Prefix
	MAC    spec.MAC
	Name   string
}

// FlowKey orders flows. The id tells apart those that have no ports.
type FlowKey struct {
	Source, Destination netip.AddrPort
	ID                  uint32
}

func keyOf(f *dataplane.Flow) FlowKey {
	return FlowKey{f.Original.Source, f.Original.Destination, f.ID}
}

func (k FlowKey) compare(other FlowKey) int {
	if order := k.Source.Compare(other.Source); order != 0 {
		return order
	}
	return cmp.Or(k.Destination.Compare(other.Destination), cmp.Compare(k.ID, other.ID))
}

// token is the last flow sent, so flows that come and go shift no page.
func (k FlowKey) token() string {
	text, _ := json.Marshal(k) //nolint:errchkjson // Its fields cannot fail.
	return base64.RawURLEncoding.EncodeToString(text)
}

// ParseFlowToken reads a next_page_token.
func ParseFlowToken(token string) (key FlowKey, err error) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(text, &key) != nil {
		return key, errors.New("is not a next_page_token")
	}
	return key, nil
}

// Flows returns a page of the flows that have a host at an end. Its memory is that of two pages, however many flows there are.
func (v View) Flows(filter FlowFilter, size int) (*pb.ListFlowsResponse, error) {
	response := &pb.ListFlowsResponse{}
	var first []dataplane.Flow
	var beyond *FlowKey // the first that is known not to be on the page
	trim := func() {
		slices.SortFunc(first, func(a, b dataplane.Flow) int { return keyOf(&a).compare(keyOf(&b)) })
		if len(first) > size {
			beyond = new(keyOf(&first[size]))
			first = first[:size]
		}
	}
	err := dataplane.WalkFlows(func(f *dataplane.Flow) {
		if f.Closed || !v.selects(filter, f) {
			return
		}
		response.Total++
		if key := keyOf(f); key.compare(filter.After) > 0 && (beyond == nil || key.compare(*beyond) < 0) {
			first = append(first, *f)
		}
		if len(first) == 2*size {
			trim()
		}
	})
	trim()
	for i := range first {
		response.Flows = append(response.Flows, v.describe(&first[i]))
	}
	if beyond != nil {
		response.NextPageToken = keyOf(&first[size-1]).token()
	}
	return response, err
}

func (v View) selects(filter FlowFilter, f *dataplane.Flow) bool {
	ends := []netip.Addr{f.Original.Source.Addr(), f.Reply.Source.Addr()}
	all := []netip.AddrPort{f.Original.Source, f.Original.Destination, f.Reply.Source, f.Reply.Destination}
	isNamed := func(addr netip.Addr) bool {
		holder := v.Hosts.HolderOf(addr)
		return filter.Name == "" && holder.MAC == filter.MAC || filter.Name != "" && strings.EqualFold(holder.Name, filter.Name)
	}
	_, n := v.hostOf(ends...)
	return n != nil &&
		(filter.Network == nil || slices.ContainsFunc(ends, filter.Network.Contains)) &&
		(filter.Port == 0 || slices.ContainsFunc(all, func(at netip.AddrPort) bool { return at.Port() == filter.Port })) &&
		(!filter.Within.IsValid() || slices.ContainsFunc(all, func(at netip.AddrPort) bool { return filter.Within.Contains(at.Addr()) })) &&
		(filter.Name == "" && filter.MAC.IsZero() || slices.ContainsFunc(ends, isNamed))
}

func (v View) describe(f *dataplane.Flow) *pb.Flow {
	line := v.LineOfFlow(f, false)
	flow := &pb.Flow{
		Protocol: line.Protocol, Source: line.Source.String(), Destination: line.Destination.String(),
		TranslatedSource: line.TranslatedSource.String(), TranslatedDestination: line.TranslatedDestination.String(),
		Network: string(line.Network), Mac: line.MAC, Reservation: string(line.Reservation), Resource: line.Resource,
		SourceName: v.Hosts.HolderOf(f.Original.Source.Addr()).Name, DestinationName: v.Hosts.HolderOf(f.Reply.Source.Addr()).Name,
		SentBytes: f.Sent, ReceivedBytes: f.Received, Cut: dataplane.IsCut(f),
	}
	if !f.Start.IsZero() {
		flow.StartTime = timestamppb.New(f.Start)
	}
	return flow
}
