package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const failoverIntroduction = `Two real agents, with keepalived and conntrackd, in a private network that vanishes afterwards:

                    ┌── wan0 [ A ] lan0 ──┐
    outside ────────┤          │ sync0    ├──────── host
    %-15s └── wan0 [ B ] lan0 ──┘         %s
`

// gateway is one of the two machines, and its agent.
type gateway struct {
	*agent
	machine lab.Machine
}

type failover struct {
	demo
	active, standby gateway
	echoes          *lab.Echoes
}

// Failover shows a pair whose active loses power under a live connection.
func Failover(ctx context.Context, out io.Writer) error {
	d := &failover{}
	return d.run(ctx, out, d.bootGateways, d.addHostAndWebsite, d.applyNetwork, d.bootHost, d.connect, d.cutPower, d.awaitRenewal)
}

func (d *failover) bootGateways(context.Context) error {
	pair, err := lab.NewPair()
	if err != nil {
		return err
	}
	d.lab = pair.Lab
	fmt.Fprintf(d.out, failoverIntroduction, lab.Peer, hostMAC)

	const certificate = scratch + "/pair.pem"
	syncA, _, _ := lab.OwnAddresses(0)
	syncB, _, _ := lab.OwnAddresses(1)
	if err := writeCertificate(certificate, []net.IP{syncA.AsSlice(), syncB.AsSlice()}); err != nil {
		return err
	}
	for number, g := range []*gateway{&d.active, &d.standby} {
		g.machine, err = pair.Boot(number)
		if err != nil {
			return err
		}
		peerSync, peerWAN, _ := lab.OwnAddresses(1 - number)
		g.agent, err = d.startAgent([]string{"A", "B"}[number], g.machine.Namespace, "--peer", peerSync.String(), "--peer", peerWAN.String(),
			"--listen", ":7443", "--tls-cert", certificate, "--tls-key", certificate, "--tls-client-ca", certificate)
		if err != nil {
			return err
		}
	}
	return nil
}

func isActive(s *pb.Status) bool { return s.GetPair().GetRole() == pb.Role_ROLE_ACTIVE }

func isInSync(s *pb.Status) bool { return s.GetPair().GetInSync() }

func (d *failover) applyNetwork(ctx context.Context) error {
	d.heading(fmt.Sprintf("Apply a spec with one network, and %s as the floating address.", lab.Public))
	status, err := d.active.await(ctx, isInSync)
	if err != nil {
		return fmt.Errorf("the two did not become a pair: %w", err)
	}
	if !isActive(status) {
		d.active, d.standby = d.standby, d.active
	}
	d.say(d.active.name, "is elected, and %s is its standby", d.standby.name)

	spec := oneNetwork()
	spec.Uplink.Primary = lab.Public.String()
	spec.Uplink.Addresses = []string{netip.PrefixFrom(lab.Public, 24).String()}
	response, err := d.active.Apply(ctx, &pb.ApplyRequest{Spec: spec})
	if err != nil {
		return fmt.Errorf("apply the spec: %w", err)
	}
	if !response.GetReplicated() {
		return errors.New("the standby has not stored the spec")
	}
	d.say(d.active.name, "stores generation %d, and so does %s", response.GetGeneration(), d.standby.name)
	_, err = d.active.await(ctx, func(s *pb.Status) bool { return s.GetConverged() && isInSync(s) })
	return err
}

func (d *failover) connect(ctx context.Context) error {
	conn, err := d.host.Dial(ctx, "tcp", website.String())
	if err != nil {
		return fmt.Errorf("the host cannot reach the outside: %w", err)
	}
	answer, err := lab.Ask(conn)
	if err != nil {
		return err
	}
	d.say("host", "connects to %s, which sees it as %s, and keeps talking", website, answer.From)
	d.echoes = lab.StartEchoes(ctx, conn)
	silence, err := d.echoes.LongestSilence(ctx)
	if err != nil {
		return err
	}
	d.say("host", "waits at most %d ms for an answer", silence.Milliseconds())
	return nil
}

func (d *failover) cutPower(ctx context.Context) error {
	d.heading(fmt.Sprintf("Cut %s's power.", d.active.name))
	cut := time.Now()
	// Stopped first, so that it cannot react to the loss of its links.
	if err := errors.Join(d.active.process.Signal(syscall.SIGSTOP), d.active.machine.Silence(), d.active.kill()); err != nil {
		return err
	}
	if _, err := d.standby.await(ctx, isActive); err != nil {
		return fmt.Errorf("the standby did not take over: %w", err)
	}
	d.say(d.standby.name, "is active, %d ms after the cut", time.Since(cut).Milliseconds())
	silence, err := d.echoes.LongestSilence(ctx)
	if err != nil {
		return fmt.Errorf("the connection did not survive: %w", err)
	}
	d.say("host", "goes on in the same connection, after a gap of %d ms", silence.Milliseconds())
	return nil
}

func (d *failover) awaitRenewal(ctx context.Context) error {
	ack, err := d.nextReply(ctx)
	if err != nil {
		return err
	}
	if ack.MessageType() != dhcpv4.MessageTypeAck {
		return errors.New("the host has lost its lease")
	}
	d.say("host", "renews %s with %s", ack.Address(), d.standby.name)
	d.heading("The gateway's machine died, and the host kept its connection and its lease.")
	return nil
}
