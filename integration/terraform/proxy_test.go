//go:build terraform

package terraform

import (
	"net"
	"path"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// proxy stands between the provider and an agent. It counts the calls, and can lose a reply.
type proxy struct {
	endpoint string

	mu          sync.Mutex
	calls       map[string]int
	afterUpdate func() error
}

func newProxy(gw *Gateway) *proxy {
	gw.T.Helper()
	socket := filepath.Join(gw.Dir, "proxy")
	listener, err := net.Listen("unix", socket)
	Check(gw.T, err)
	p := &proxy{endpoint: "unix://" + socket, calls: map[string]int{}}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error { return p.pass(call, gw.Conn) }))
	go func() { _ = server.Serve(listener) }()
	gw.T.Cleanup(server.Stop)
	return p
}

func (p *proxy) pass(call grpc.ServerStream, agent *grpc.ClientConn) error {
	var request, reply emptypb.Empty // which keep the fields that they do not know
	if err := call.RecvMsg(&request); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(call)
	hook := p.count(path.Base(method))
	if err := agent.Invoke(call.Context(), method, &request, &reply); err != nil {
		return err
	}
	if err := hook(); err != nil {
		return err
	}
	return call.SendMsg(&reply)
}

// count returns what is to run before the call's reply.
func (p *proxy) count(method string) func() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[method]++
	hook := p.afterUpdate
	if method != "Update" || hook == nil {
		return func() error { return nil }
	}
	p.afterUpdate = nil
	return hook
}

// afterNextUpdate runs f once the agent has stored the next update. An error takes the place of the reply.
func (p *proxy) afterNextUpdate(f func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.afterUpdate = f
}

// takeCalls returns how many there were since it was last called.
func (p *proxy) takeCalls() (writes, all int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.calls {
		all += n
	}
	writes = p.calls["Update"] + p.calls["Apply"]
	clear(p.calls)
	return writes, all
}
