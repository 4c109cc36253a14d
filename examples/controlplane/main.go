// Controlplane is the smallest control plane worth copying. It gives one VM a
// fixed address, publishes its SSH port, and waits until both are in force:
//
//	controlplane -gateway 203.0.113.10:7443 -cert client.pem -key client.key -ca ca.pem \
//		-name db -mac 02:77:00:00:00:0a -ip 10.77.0.20 -port 2023
//
// Of gwagent, it imports only the API.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"math"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	gateway  = flag.String("gateway", "", "the agent's `host:port`")
	certFile = flag.String("cert", "", "this program's certificate")
	keyFile  = flag.String("key", "", "this program's private key")
	caFile   = flag.String("ca", "", "the CA of the agent's certificate")

	name = flag.String("name", "", "the VM's name")
	mac  = flag.String("mac", "", "the VM's MAC address")
	ip   = flag.String("ip", "", "the VM's address (default: the one that it has)")
	port = flag.String("port", "", "the public port for its SSH")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, explain(err))
		os.Exit(1)
	}
}

func run() error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	api := pb.NewGatewayServiceClient(conn)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()

	if err := retry(ctx, func() error { return provision(ctx, api) }); err != nil {
		return err
	}
	var written *pb.UpdateResponse
	err = retry(ctx, func() (err error) {
		written, err = publish(ctx, api)
		return err
	})
	if err != nil {
		return err
	}
	fmt.Printf("generation %d, %d changes\n", written.Generation, len(written.Changes))
	return retry(ctx, func() error { return await(ctx, api, written.StoreId) })
}

// provision gives a new gateway its first spec, and leaves any other alone.
func provision(ctx context.Context, api pb.GatewayServiceClient) error {
	_, err := api.Apply(ctx, &pb.ApplyRequest{
		ExpectedGeneration: new(uint64(0)),
		Spec: &pb.Spec{
			Uplink:   &pb.Uplink{Interface: "wan0"},
			Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.77.0.0/24"}},
		},
	})
	if status.Code(err) == codes.Aborted {
		return nil
	}
	return err
}

// publish names only this VM's resources, so it needs no lock against other writers.
func publish(ctx context.Context, api pb.GatewayServiceClient) (*pb.UpdateResponse, error) {
	return api.Update(ctx, &pb.UpdateRequest{Upsert: &pb.Spec{
		Reservations: []*pb.Reservation{{Name: *name, Network: "app", Mac: *mac, Ip: *ip}},
		Forwards:     []*pb.Forward{{Name: *name, Protocol: "tcp", PublicPort: *port, Reservation: *name, PrivatePort: "22"}},
	}})
}

// await follows the status until the VM's resources are applied. Waiting for
// "converged" instead would wait for everyone else's too.
func await(ctx context.Context, api pb.GatewayServiceClient, storeID string) error {
	stream, err := api.WatchStatus(ctx, &pb.WatchStatusRequest{})
	if err != nil {
		return err
	}
	for {
		s, err := stream.Recv()
		if err != nil {
			return err
		}
		if s.StoreId != storeID {
			return status.Error(codes.Aborted, "the gateway has been replaced")
		}
		reservation := named(s.Reservations)
		forward := named(s.Forwards)
		switch {
		case reservation == nil || forward == nil:
			return status.Error(codes.Aborted, "another writer has deleted "+*name)
		case reservation.State != pb.State_STATE_APPLIED:
			fmt.Println("reservation:", reservation.Reason, reservation.Message)
		case forward.State != pb.State_STATE_APPLIED:
			fmt.Println("forward:", forward.Reason, forward.Message)
		default:
			fmt.Printf("%s:%s leads to %s:22\n", forward.PublicIp, *port, forward.TargetIp)
			return nil
		}
	}
}

func named[R interface{ GetName() string }](resources []R) (none R) {
	for _, r := range resources {
		if r.GetName() == *name {
			return r
		}
	}
	return none
}

// retry repeats a call until it has a definite outcome. That is always safe.
func retry(ctx context.Context, call func() error) error {
	for {
		err := call()
		switch status.Code(err) {
		case codes.OK, codes.InvalidArgument, codes.FailedPrecondition, codes.Aborted:
			return err
		}
		fmt.Fprintln(os.Stderr, "retrying:", err)
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

// explain spells out the violations of a refused write.
func explain(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if detail, ok := detail.(*pb.Violations); ok {
			text := "refused:"
			for _, v := range detail.Violations {
				text += fmt.Sprintf("\n  %s %s: %s", v.Reason, v.Path, v.Message)
			}
			return text
		}
	}
	return err.Error()
}

func dial() (*grpc.ClientConn, error) {
	identity, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile(*caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", *caFile)
	}
	return grpc.NewClient(*gateway,
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{identity}, RootCAs: roots,
		})),
		// Without pings, a watch on a gateway that has vanished waits for ever.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}),
		// A large gateway's status exceeds the default of 4 MiB.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}
