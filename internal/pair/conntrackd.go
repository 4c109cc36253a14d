package pair

import (
	"context"
	_ "embed"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane"
)

//go:embed conntrackd.conf
var conntrackdConf string

const conntrackdConfPath = here + "/conntrackd.conf"

// command is an option that tells a running conntrackd what to do.
type command string

const (
	commitFlows  command = "-c" // put the peer's flows into the kernel
	flushCaches  command = "-f"
	readKernel   command = "-R"
	sendAllFlows command = "-B"
	purgeKernel  command = "-t" // in a few seconds, unless a commit comes first
	askForFlows  command = "-n"
	showCounters command = "-s"

	// commandPatience is enough to commit half a million flows. A takeover does not wait longer.
	commandPatience = 10 * time.Second
	startPoll       = 20 * time.Millisecond
	// flowSyncCheckInterval is well above the second after which an idle conntrackd says that it is alive.
	flowSyncCheckInterval = 3 * time.Second
)

func (m *Member) runConntrackd(ctx context.Context) { m.supervise(ctx, conntrackd, m.syncFlows) }

func (m *Member) syncFlows(ctx context.Context, paths []path) error {
	if paths[0].Peer != m.Peers[0] {
		return fmt.Errorf("the machine has no route to %s", m.Peers[0])
	}
	settings := struct {
		path
		Port              int
		MayEnlargeBuffers bool
		Ignored           []netip.Addr
	}{path: paths[0], Port: dataplane.FlowSyncPort, MayEnlargeBuffers: mayEnlargeBuffers()}
	for _, p := range paths {
		settings.Ignored = append(settings.Ignored, p.Own, p.Peer)
	}
	m.removeFiles("conntrackd.lock", "conntrackd.socket")
	if err := m.configure("conntrackd.conf", conntrackdConf, settings); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { m.awaitConntrackd(ctx) })
	helpers.Go(func() { m.checkFlowSync(ctx) })
	err := m.serve(ctx, "conntrackd", "-C", conntrackdConfPath)
	stop()
	helpers.Wait()
	m.update(func(s *situation) { s.syncsFlows = false })
	return err
}

// mayEnlargeBuffers is false in a user namespace, where conntrackd would fail for trying.
func mayEnlargeBuffers() bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	return unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 1<<20) == nil
}

func (m *Member) awaitConntrackd(ctx context.Context) {
	for pause(ctx, startPoll) {
		if _, err := os.Stat(m.file("conntrackd.socket")); err != nil {
			continue
		}
		m.update(func(s *situation) { s.syncsFlows = true })
		if !m.IsStandby() { // the standby has missed what happened meanwhile
			m.tellConntrackd(ctx, sendAllFlows)
		}
		return
	}
}

var bytesReceived = regexp.MustCompile(`(\d+) Bytes recv`)

// checkFlowSync notices when conntrackd receives nothing, although the peer's conntrackd has been running all the while.
func (m *Member) checkFlowSync(ctx context.Context) {
	defer m.update(func(s *situation) { s.missesFlows = false })
	var last string
	for ctx.Err() == nil {
		_, peerWasAway := m.awaitWithin(ctx, flowSyncCheckInterval, func(s situation) bool { return !s.isReachable || !s.peer.isReady })
		var counters strings.Builder
		var err error
		if !peerWasAway {
			err = m.executeInto(ctx, &counters, "conntrackd", "-C", conntrackdConfPath, string(showCounters))
		}
		if peerWasAway || err != nil {
			last = ""
			pause(ctx, reportInterval)
			continue
		}
		received := bytesReceived.FindString(counters.String())
		m.update(func(s *situation) { s.missesFlows = received != "" && received == last })
		last = received
	}
}

// tellConntrackd stops at a failure, which the status then shows. The role changes all the same.
func (m *Member) tellConntrackd(ctx context.Context, commands ...command) {
	if s, _ := m.look(); !s.syncsFlows {
		return
	}
	patient, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	for _, c := range commands {
		err := m.execute(patient, "conntrackd", "-C", conntrackdConfPath, string(c))
		if err != nil && ctx.Err() == nil {
			m.noteFailure(conntrackd, fmt.Errorf("conntrackd %s: %w", c, err))
			return
		}
	}
}
