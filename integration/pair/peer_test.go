package pair

import (
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	"github.com/gwagent/gwagent/internal/lab/testca"
	"github.com/gwagent/gwagent/internal/mtls"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// callAs calls a member from its peer's machine.
func callAs(p *Pair, to *Member, as testca.Pair) wire.PairServiceClient {
	config, err := mtls.Client(as.Cert, as.Key, p.CA.File, "")
	Check(p.T, err)
	address, _, _ := lab.OwnAddresses(to.Number)
	conn, err := grpc.NewClient("passthrough:///"+address.String()+":7443", grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return to.Other().Lab.Gateway.Dial(ctx, "tcp", address)
		}))
	Check(p.T, err)
	p.T.Cleanup(func() { conn.Close() })
	return wire.NewPairServiceClient(conn)
}

func firstReport(t *testing.T, client wire.PairServiceClient) (*wire.WatchResponse, error) {
	reports, err := client.Watch(Patiently(t), &wire.WatchRequest{})
	if err != nil {
		return nil, err
	}
	return reports.Recv()
}

func certificateOf(p *Pair, m *Member) testca.Pair {
	address, _, _ := lab.OwnAddresses(m.Number)
	return p.CA.Issue("peer", testca.Hosts(address.String()))
}

func TestOnlyThePeersCertificateMaySpeakAsThePeer(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		m.Join("--tls-client-name", "operator") // which does not name the peer
	}
	active, standby := p.Settles()
	_, err := firstReport(t, callAs(p, active, p.CA.Issue("operator")))
	Equal(t, "the answer to an operator", status.Code(err), codes.PermissionDenied)
	_, err = firstReport(t, callAs(p, active, certificateOf(p, standby)))
	Check(t, err)
}

func TestOnlyThePeerReachesKeepalivedAndConntrackd(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start()
	host := p.Host(MacA).At("10.77.0.20")
	own, ownWAN, _ := lab.OwnAddresses(active.Number)
	peer, peerWAN, _ := lab.OwnAddresses(standby.Number)
	active.Run("nft", `table inet witness {
		chain in { type filter hook input priority 1000; udp sport 999 counter; meta l4proto 112 ip ttl != 255 counter; }
	}`)
	send := func(from *Host, source, target netip.Addr, protocol lab.Protocol, port uint16) {
		Check(t, from.Namespace.Send(lab.Packet{Protocol: protocol, From: netip.AddrPortFrom(source, 999), To: netip.AddrPortFrom(target, port), Payload: make([]byte, 20)}))
	}
	const vrrp = 112
	send(host, IP("10.77.0.20"), own, UDP, 3780)
	send(host, peer, own, UDP, 3780)
	send(host, peer, own, vrrp, 0)
	send(host, peerWAN, ownWAN, vrrp, 0)
	send(p.Outside, lab.Peer, ownWAN, UDP, 3780)
	send(p.Outside, peer, ownWAN, UDP, 3780)
	send(p.Outside, peer, ownWAN, vrrp, 0)
	EventuallyEqual(t, "the drops", func() (got, want uint64) { return active.Counts()["SPOOFED"], 7 })
	Omits(t, active.Run("nft", "list table inet witness"), "packets 1", "packets 2")
}

// laterVersion is an active whose spec has a format that this version does not know.
type laterVersion struct {
	wire.UnimplementedPairServiceServer
	report *wire.WatchResponse
}

func (v laterVersion) Watch(_ *wire.WatchRequest, stream grpc.ServerStreamingServer[wire.WatchResponse]) error {
	for range time.Tick(50 * time.Millisecond) {
		if stream.Send(v.report) != nil {
			break
		}
	}
	return nil
}

func TestAStandbyThatCannotReadTheSpecSaysSoAndTakesOverOnlyFromNobody(t *testing.T) {
	p := newPair(t)
	upgraded, old := p.Start()
	report, err := firstReport(t, callAs(p, upgraded, certificateOf(p, old)))
	Check(t, err)
	proto.Merge(report, &wire.WatchResponse{Version: "9.0", Lineage: &wire.Lineage{Generation: 2}})
	report.StandbyInSync = false
	old.Stop()
	upgraded.Stop()

	// No keepalived runs beside it, so the election alone would go to the old one.
	own := certificateOf(p, upgraded)
	config, err := mtls.Server(own.Cert, own.Key, p.CA.File, nil, nil)
	Check(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
	wire.RegisterPairServiceServer(server, laterVersion{report: report})
	listener, err := upgraded.Lab.Gateway.Listen("tcp", "0.0.0.0:7443")
	Check(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	old.Join()
	stream, err := callAs(p, old, own).PutSpec(Patiently(t))
	Check(t, err)
	Check(t, stream.Send(&wire.PutSpecRequest{Format: 99}))
	_, err = stream.CloseAndRecv()
	Mentions(t, status.Convert(err).Message(), "format 99")
	old.Logs("PEER_OUT_OF_SYNC", "cannot read a spec of format 99")
	Eventually(t, "it has had the time to be elected", func() bool { return time.Since(old.Status().GetPair().GetSince().AsTime()) > 2*time.Second })
	Equal(t, "the version of its peer", old.Status().GetPair().GetPeerVersion(), "9.0")
	Omits(t, old.Agent.Output(), "now active")

	upgraded.Die()
	server.Stop()
	Equal(t, "the generation that it then serves", old.Takes(isActive).GetGeneration(), 1)
}
