// Package gateway is the provider's side of the API. It waits for agents, reads each gateway once a
// run, and joins the writes of many resources into few.
package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/apiclient"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Endpoint is where a gateway answers: "host:port" or "unix:///path", or for a pair two of those with a comma between.
type Endpoint string

const socketScheme = "unix://"

func (e Endpoint) addresses() []string {
	addresses := strings.Split(string(e), ",")
	for i, address := range addresses {
		addresses[i] = strings.TrimSpace(address)
	}
	return addresses
}

// Check returns what is wrong with the endpoint's spelling.
func (e Endpoint) Check() error {
	for _, address := range e.addresses() {
		host, port, err := net.SplitHostPort(address)
		isRemote := err == nil && host != "" && port != "" && !strings.Contains(address, "/")
		if !isRemote && !strings.HasPrefix(address, socketScheme+"/") {
			return fmt.Errorf("%q is not host:port, such as 203.0.113.10:7443, or unix:///path", address)
		}
	}
	return nil
}

// Pool has one client for each endpoint, and lasts for one plan or one apply.
type Pool struct {
	tlsConfig func() (*tls.Config, error)
	timeout   time.Duration

	mu      sync.Mutex
	clients map[Endpoint]*Client
}

// NewPool asks for the TLS configuration only when it needs one, since the same apply may write those files.
func NewPool(tlsConfig func() (*tls.Config, error), timeout time.Duration) *Pool {
	return &Pool{tlsConfig: tlsConfig, timeout: timeout, clients: map[Endpoint]*Client{}}
}

// Client returns an endpoint's client, which connects at its first call.
func (p *Pool) Client(endpoint Endpoint) (*Client, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.clients[endpoint]; c != nil {
		return c, nil
	}
	if err := endpoint.Check(); err != nil {
		return nil, err
	}
	c := &Client{endpoint: endpoint, timeout: p.timeout}
	for _, address := range endpoint.addresses() {
		conn, err := p.connection(address)
		if err != nil {
			return nil, err
		}
		c.agents = append(c.agents, pb.NewGatewayServiceClient(conn))
	}
	c.queue = newQueue(c.update)
	go c.queue.run(context.Background()) // until the plugin exits
	p.clients[endpoint] = c
	return c, nil
}

func (p *Pool) connection(address string) (*grpc.ClientConn, error) {
	if socket, isLocal := strings.CutPrefix(address, socketScheme); isLocal {
		return apiclient.Local(socket)
	}
	config, err := p.tlsConfig()
	if err != nil {
		return nil, err
	}
	return apiclient.Remote(address, config)
}
