// Package demo runs the real agent in a private, throw-away network, and tells
// what happens there. Every address and time that it reports was observed.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// timeout ends a demo that is stuck. A good one takes about six seconds.
const timeout = time.Minute

var (
	hostMAC = net.HardwareAddr{0x02, 0x77, 0, 0, 0, 0x0a}
	website = netip.AddrPortFrom(lab.Peer, 443)
)

// demo is what the steps of a story share. They release nothing: it all goes with the namespaces.
type demo struct {
	out   io.Writer
	began time.Time
	abort context.CancelCauseFunc // reports the failure of something in the background

	lab     *lab.Lab
	host    *lab.Host
	replies chan lab.Reply // the ACKs and NAKs that the host has acted on
}

// step is one part of a story.
type step func(context.Context) error

// run tells a story. The running program must be gwagent, which it starts again: as it was called, and as the agent.
func (d *demo) run(ctx context.Context, out io.Writer, story ...step) error {
	if !isolated() {
		return runIsolated(ctx, out)
	}
	if err := mountScratch(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	*d = demo{out: out, began: time.Now(), abort: abort, replies: make(chan lab.Reply)}
	for _, step := range story {
		if err := step(ctx); err != nil {
			return withAgentLogs(errors.Join(err, context.Cause(ctx)))
		}
	}
	return nil
}

func (d *demo) addHostAndWebsite(context.Context) (err error) {
	d.host, err = d.lab.AddHost(d.lab.LAN, hostMAC)
	if err != nil {
		return err
	}
	_, err = d.lab.Outside.Serve("outside", "tcp", website.String())
	return err
}

func oneNetwork() *pb.Spec {
	return &pb.Spec{
		Uplink: &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{{
			Name: "app", Interface: "lan0", Subnet: "10.77.0.0/24",
			Dhcp: &pb.Dhcp{Pool: "10.77.0.100-10.77.0.199", LeaseTime: "24h"},
		}},
		Dns: &pb.Dns{Upstreams: []string{lab.Resolver.String()}},
	}
}

func (d *demo) bootHost(ctx context.Context) error {
	d.heading("Boot a host.")
	go func() {
		err := d.host.RunDHCP(ctx, func(r lab.Reply) { d.replies <- r })
		d.abort(err)
	}()
	ack, err := d.nextReply(ctx)
	if err != nil {
		return err
	}
	d.say("host", "leases %s for %.0f hours, and is told to renew in %s",
		ack.Address(), ack.IPAddressLeaseTime(0).Hours(), ack.IPAddressRenewalTime(0))
	return nil
}

func (d *demo) nextReply(ctx context.Context) (lab.Reply, error) {
	select {
	case reply := <-d.replies:
		return reply, nil
	case <-ctx.Done():
		return lab.Reply{}, errors.New("no reply from the DHCP server")
	}
}

func (d *demo) heading(text string) {
	fmt.Fprintf(d.out, "\n%s\n", text)
}

func (d *demo) say(who, format string, args ...any) {
	fmt.Fprintf(d.out, "  %4.1f s  %-8s %s\n", time.Since(d.began).Seconds(), who, fmt.Sprintf(format, args...))
}
