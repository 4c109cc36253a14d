package status

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// usageInterval is how far apart the two walks start that give a rate.
const usageInterval = time.Second

// byteCounts are a flow's or a host's.
type byteCounts struct{ sent, received uint64 }

func (c *byteCounts) add(other byteCounts) {
	c.sent += other.sent
	c.received += other.received
}

func (c byteCounts) reversed() byteCounts { return byteCounts{c.received, c.sent} }

type usage struct {
	network     *spec.Network
	flows       uint64
	live, fresh byteCounts // in its flows; and since the first walk
}

// Usage returns the busiest hosts of one network, or of all for nil. It compares each flow with itself, since a host's sum also falls as its flows end.
func (v View) Usage(ctx context.Context, only *spec.Network, limit int) (*pb.ListHostUsageResponse, error) {
	began := time.Now()
	earlier := map[uint32]byteCounts{}
	if err := dataplane.WalkFlows(func(f *dataplane.Flow) { earlier[f.ID] = byteCounts{f.Sent, f.Received} }); err != nil {
		return nil, err
	}
	select {
	case <-time.After(usageInterval - time.Since(began)):
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	interval := time.Since(began)
	hosts := map[netip.Addr]*usage{}
	count := func(addr netip.Addr, f *dataplane.Flow, live, fresh byteCounts) {
		_, n := v.hostOf(addr)
		if n == nil || only != nil && n != only {
			return
		}
		if hosts[addr] == nil {
			hosts[addr] = &usage{network: n}
		}
		hosts[addr].fresh.add(fresh)
		if !f.Closed {
			hosts[addr].flows++
			hosts[addr].live.add(live)
		}
	}
	err := dataplane.WalkFlows(func(f *dataplane.Flow) {
		live := byteCounts{f.Sent, f.Received}
		before, wasSeen := earlier[f.ID]
		if !wasSeen && f.Start.Before(began) { // a walk can miss an entry while others come and go
			before = live
		}
		fresh := byteCounts{live.sent - min(before.sent, live.sent), live.received - min(before.received, live.received)}
		count(f.Original.Source.Addr(), f, live, fresh)
		count(f.Reply.Source.Addr(), f, live.reversed(), fresh.reversed())
	})
	return v.busiest(hosts, interval, limit), err
}

func (v View) busiest(hosts map[netip.Addr]*usage, interval time.Duration, limit int) *pb.ListHostUsageResponse {
	maps.DeleteFunc(hosts, func(_ netip.Addr, u *usage) bool { return u.flows == 0 && u.fresh == byteCounts{} })
	addresses := slices.SortedFunc(maps.Keys(hosts), func(a, b netip.Addr) int {
		x, y := hosts[a], hosts[b]
		return cmp.Or(
			cmp.Compare(y.fresh.sent+y.fresh.received, x.fresh.sent+x.fresh.received),
			cmp.Compare(y.live.sent+y.live.received, x.live.sent+x.live.received), a.Compare(b))
	})
	response := &pb.ListHostUsageResponse{Total: uint64(len(hosts))}
	for _, addr := range addresses[:min(len(addresses), limit)] {
		u := hosts[addr]
		holder := v.Hosts.HolderOf(addr)
		host := &pb.HostUsage{
			Ip: addr.String(), Network: string(u.network.Name), Name: holder.Name, Flows: u.flows, SentBytes: u.live.sent, ReceivedBytes: u.live.received,
			SentBytesPerSecond: uint64(float64(u.fresh.sent) / interval.Seconds()), ReceivedBytesPerSecond: uint64(float64(u.fresh.received) / interval.Seconds()),
		}
		if !holder.MAC.IsZero() {
			host.Mac = holder.MAC.String()
		}
		response.Hosts = append(response.Hosts, host)
	}
	return response
}
