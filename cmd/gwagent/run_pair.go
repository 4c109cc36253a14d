package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/mtls"
	"github.com/gwagent/gwagent/internal/pair"
)

const maxPeers = 8

// pairConfig has no peers if the agent stands alone.
func (r *runner) pairConfig(socket string) (config pair.Config, err error) {
	switch {
	case len(r.peers) == 0 && r.onRole != "":
		return config, errors.New("--on-role needs --peer")
	case len(r.peers) == 0:
		return config, nil
	case len(r.peers) > maxPeers:
		return config, fmt.Errorf("--peer is given %d times, and the limit is %d", len(r.peers), maxPeers)
	case r.listen == "":
		return config, errors.New("--peer needs --listen and the TLS flags: the state travels over the API's port, which is the same on both gateways")
	}
	own, _ := net.InterfaceAddrs() // without them, only this check is lost
	for _, text := range r.peers {
		addr, err := netip.ParseAddr(strings.TrimSpace(text))
		addr = addr.Unmap()
		isUnicast := addr.IsGlobalUnicast() || addr.Is4() && addr.IsLinkLocalUnicast()
		if err != nil || addr.Zone() != "" || !isUnicast {
			return config, fmt.Errorf("--peer %q is not another machine's address, such as 192.0.2.2", text)
		}
		if slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.String()+"/") }) {
			return config, fmt.Errorf("--peer %s is this machine's own address; give the other one's", addr)
		}
		if slices.Contains(config.Peers, addr) {
			return config, fmt.Errorf("--peer %s is given twice", addr)
		}
		config.Peers = append(config.Peers, addr)
	}
	config.TLS = func() (*tls.Config, error) { return mtls.Client(r.cert, r.key, r.clientCA, "") }
	config.OnRole = r.onRole
	if strings.Contains(r.onRole, "/") { // it runs in another directory
		config.OnRole, err = filepath.Abs(r.onRole)
	}
	config.Dir = socket + ".pair"
	return config, errors.Join(err, config.Check())
}

// untilHandedOver returns a context that outlasts ctx by the time that the agent needs to hand its role over.
func untilHandedOver(ctx context.Context, a *agent.Agent) (context.Context, context.CancelFunc) {
	longer, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		if a.Member() != nil {
			a.Member().Leave(longer)
		}
		stop()
	})
	return longer, stop
}
