package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/apiclient"
	"github.com/gwagent/gwagent/internal/mtls"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Default timeouts: for commands that only ask, and for those that write or wait.
const (
	askTimeout  = 30 * time.Second
	waitTimeout = 5 * time.Minute
)

// client is a connection to the agent, and the flags that describe it.
type client struct {
	pb.GatewayServiceClient

	socket  string // of a local agent
	address string // of a remote one
	timeout timeout

	cert, key, ca string // PEM files
	serverName    string
}

// newClient gives cmd the flags that every client command has.
func newClient(cmd *cobra.Command, defaultTimeout time.Duration) *client {
	c := &client{timeout: timeout(defaultTimeout)}
	flags := cmd.Flags()
	flags.Var(&c.timeout, "timeout", "give up after this long")
	flags.StringVar(&c.address, "address", "", "reach a remote agent at `host:port`, with mutual TLS")
	flags.StringVar(&c.cert, "tls-cert", "", "this client's certificate, a PEM `file`")
	flags.StringVar(&c.key, "tls-key", "", "this client's private key, a PEM `file`")
	flags.StringVar(&c.ca, "tls-ca", "", "the CA of the agent's certificate, a PEM `file`")
	flags.StringVar(&c.serverName, "tls-server-name", "", "the `name` in the agent's certificate (default: the host of --address)")
	return c
}

// run connects, and calls do with a context that ends at the timeout.
func (c *client) run(cmd *cobra.Command, do func(context.Context) error) error {
	conn, err := c.dial(cmd)
	if err != nil {
		return err
	}
	defer conn.Close()
	c.GatewayServiceClient = pb.NewGatewayServiceClient(conn)

	ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(c.timeout))
	defer cancel()
	return do(ctx)
}

func (c *client) dial(cmd *cobra.Command) (*grpc.ClientConn, error) {
	if c.address == "" {
		c.socket = socketPath(cmd)
		return c.dialLocal()
	}
	if cmd.Flag("socket").Changed {
		return nil, errors.New("give --socket or --address, not both")
	}
	return c.dialRemote()
}

func (c *client) dialLocal() (*grpc.ClientConn, error) {
	if c.cert+c.key+c.ca+c.serverName != "" {
		return nil, errors.New("the TLS flags need --address")
	}
	return apiclient.Local(c.socket)
}

func (c *client) dialRemote() (*grpc.ClientConn, error) {
	if _, _, err := net.SplitHostPort(c.address); err != nil {
		return nil, fmt.Errorf("--address takes host:port: %w", err)
	}
	if c.cert == "" || c.key == "" || c.ca == "" {
		return nil, errors.New("--address needs --tls-cert, --tls-key and --tls-ca: the agent serves no plaintext TCP")
	}
	config, err := mtls.Client(c.cert, c.key, c.ca, c.serverName)
	if err != nil {
		return nil, err
	}
	return apiclient.Remote(c.address, config)
}
