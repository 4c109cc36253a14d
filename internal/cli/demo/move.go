package demo

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	reserved    = netip.MustParseAddr("10.77.0.20")
	publicEntry = netip.AddrPortFrom(lab.Public, 2023)
)

const moveIntroduction = `The real agent, with real packets, in a private network that vanishes afterwards:

    outside ─────────── wan0 [ gateway ] lan0 ─────────── host
    %-19s %-31s %s
`

type move struct {
	demo
	agent   *agent
	spec    *pb.Spec
	applied time.Time // when the spec was last sent
}

// Move shows a running host that is given a reservation and a forward.
func Move(ctx context.Context, out io.Writer) error {
	d := &move{}
	return d.run(ctx, out, d.buildLab, d.addHostAndWebsite, d.applyNetwork, d.bootHost, d.connectOut,
		d.reserveAndForward, d.connectIn, d.awaitMove, d.connectIn, d.conclude)
}

func (d *move) buildLab(context.Context) (err error) {
	d.lab, err = lab.New()
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, moveIntroduction, lab.Peer, lab.Public, hostMAC)
	d.agent, err = d.startAgent("agent", d.lab.Gateway)
	return err
}

func (d *move) applyNetwork(ctx context.Context) error {
	d.heading("Apply a spec with one network, 10.77.0.0/24 on lan0.")
	d.spec = oneNetwork()
	if _, err := d.apply(ctx); err != nil {
		return err
	}
	return d.awaitConvergence(ctx)
}

func (d *move) connectOut(ctx context.Context) error {
	answer, err := d.host.Call(ctx, "tcp", website.String())
	if err != nil {
		return fmt.Errorf("the host cannot reach the outside: %w", err)
	}
	if answer.From.Addr() != lab.Public {
		return fmt.Errorf("the outside saw %s, not %s", answer.From.Addr(), lab.Public)
	}
	d.say("host", "connects to %s, which sees it as %s", website, answer.From.Addr())
	return nil
}

func (d *move) reserveAndForward(ctx context.Context) error {
	d.heading(fmt.Sprintf("Reserve %s for the running host, and forward port %d to it.", reserved, publicEntry.Port()))
	if _, err := d.host.Serve("host", "tcp", ":22"); err != nil {
		return err
	}
	d.spec.Reservations = []*pb.Reservation{{Name: "db", Mac: hostMAC.String(), Ip: reserved.String()}}
	d.spec.Forwards = []*pb.Forward{{
		Name: "db-ssh", Protocol: "tcp", PublicPort: fmt.Sprint(publicEntry.Port()), Reservation: "db", PrivatePort: "22",
	}}
	status, err := d.apply(ctx)
	if err != nil {
		return err
	}
	for _, r := range status.GetReservations() {
		if r.GetState() == pb.State_STATE_PENDING {
			d.say("agent", "reservation %s is pending: %s", r.GetName(), r.GetMessage())
		}
	}
	return nil
}

func (d *move) connectIn(ctx context.Context) error {
	answer, err := d.lab.Outside.Call(ctx, "tcp", publicEntry.String())
	if err != nil {
		return fmt.Errorf("the forward does not work: %w", err)
	}
	d.say("outside", "connects to %s, and the %s answers at %s", publicEntry, answer.Name, answer.To)
	return nil
}

func (d *move) awaitMove(ctx context.Context) error {
	d.heading("Wait for the host's next renewal.")
	for {
		reply, err := d.nextReply(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("the host did not move: %w", err)
		case reply.MessageType() == dhcpv4.MessageTypeNak:
			d.say("host", "asks to renew, is refused, and starts over")
		case reply.Address() == reserved:
			d.say("host", "leases %s, %.1f s after the reservation", reply.Address(), time.Since(d.applied).Seconds())
			return d.awaitConvergence(ctx)
		}
	}
}

func (d *move) apply(ctx context.Context) (*pb.Status, error) {
	d.applied = time.Now()
	response, err := d.agent.Apply(ctx, &pb.ApplyRequest{Spec: d.spec})
	if err != nil {
		return nil, fmt.Errorf("apply the spec: %w", err)
	}
	d.say("agent", "stores generation %d", response.GetGeneration())
	return response.GetStatus(), nil
}

func (d *move) awaitConvergence(ctx context.Context) error {
	if _, err := d.agent.await(ctx, (*pb.Status).GetConverged); err != nil {
		return fmt.Errorf("the gateway did not converge: %w", err)
	}
	d.say("agent", "reports that the gateway has converged")
	return nil
}

func (d *move) conclude(context.Context) error {
	d.heading("The host moved to its reservation untouched, and the forward followed it.")
	return nil
}
