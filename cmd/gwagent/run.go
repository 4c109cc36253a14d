package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/api"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/metrics"
	"github.com/gwagent/gwagent/internal/mtls"
	"github.com/gwagent/gwagent/internal/pair"
)

// runner is the daemon, as its flags describe it.
type runner struct {
	stateDir, initialSpec       string
	listen, cert, key, clientCA string
	clientNames                 []string
	metricsListen, flowLog      string
	ownTable                    bool
	peers                       []string
	onRole                      string

	log *slog.Logger
}

func newRunCommand() *cobra.Command {
	r := &runner{}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long:  "Run the agent. When it stops, its rules stay in force; \"gwagent cleanup\" removes them.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	addStateDirFlag(cmd, &r.stateDir)
	flags := cmd.Flags()
	flags.StringVar(&r.initialSpec, "initial-spec", "", "apply this `file` if the gateway has never been configured")
	flags.StringVar(&r.listen, "listen", "", "also serve the API at `host:port`, with mutual TLS")
	flags.StringVar(&r.cert, "tls-cert", "", "the agent's certificate, a PEM `file`")
	flags.StringVar(&r.key, "tls-key", "", "the agent's private key, a PEM `file`")
	flags.StringVar(&r.clientCA, "tls-client-ca", "", "the CA of callers' certificates, a PEM `file`")
	flags.StringSliceVar(&r.clientNames, "tls-client-name", nil, "admit only certificates with this `name`; may be repeated")
	flags.StringVar(&r.metricsListen, "metrics-listen", "", "serve Prometheus metrics at `host:port`, over plain HTTP")
	flags.StringVar(&r.flowLog, "flow-log", defaultFlowLog(), "write the flow log, if the spec asks for one, to this `file`; - is standard output")
	flags.BoolVar(&r.ownTable, "own-table", false, "let no other program change or flush the agent's nftables table (Linux 6.9 or later)")
	flags.StringSliceVar(&r.peers, "peer", nil, "be one of a pair with the gateway that has this `address` of its own; repeat it for more election paths")
	flags.StringVar(&r.onRole, "on-role", "", "in a pair, run this `program` with the word active or standby at each change of role")
	return cmd
}

func (r *runner) run(cmd *cobra.Command) (err error) {
	r.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	addSpareThreads()
	paired, err := r.pairConfig(socketPath(cmd))
	if err != nil {
		return err
	}
	tlsConfig, err := r.tlsConfig(paired)
	if err != nil {
		return err
	}
	if err := needCapabilities(netAdmin, netRaw, netBindService); err != nil {
		return err
	}
	if err := api.CheckSocket(socketPath(cmd)); err != nil {
		return err
	}
	if err := os.MkdirAll(r.stateDir, 0o700); err != nil {
		return fmt.Errorf("make the state directory: %w", err)
	}

	watchdog := newWatchdog(r.log)
	config := agent.Config{
		StateDir: r.stateDir, Version: version, OwnTable: r.ownTable, Log: r.log, Heartbeat: watchdog.heartbeat, FlowLog: r.flowLogOutput(), Pair: paired,
	}
	// The TCP port is taken first, so that the first pass already keeps forwards off it.
	var listeners []net.Listener
	if r.listen != "" {
		listener, err := listenFreebind(cmd.Context(), r.listen)
		if err != nil {
			return err
		}
		defer listener.Close()
		listeners = append(listeners, listener)
		config.APIPort = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	}
	var scrapes net.Listener
	if r.metricsListen != "" {
		scrapes, err = listenFreebind(cmd.Context(), r.metricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
		defer scrapes.Close()
	}
	measured := metrics.New()
	config.Timings = measured
	a, err := agent.Open(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.Close()) }()
	watchdog.firstPassDone()

	ctx, stop := untilHandedOver(cmd.Context(), a)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.Run(ctx) })
	if scrapes != nil {
		group.Go(func() error { return measured.Serve(ctx, scrapes, a.Sample, r.log) })
	}
	group.Go(func() error {
		if a.Member() != nil {
			// A pair takes a spec only once its agents can talk, so the API must not wait for that.
			group.Go(func() error { return r.applyInitialSpec(ctx, cmd, a) })
		} else if err := r.applyInitialSpec(ctx, cmd, a); err != nil {
			return err
		}
		local, err := api.ListenUnix(socketPath(cmd))
		if err != nil {
			return fmt.Errorf("open the API's socket: %w", err)
		}
		group.Go(func() error { return notifySystemd(ctx, a, r.log) })
		return api.Serve(ctx, a, tlsConfig, r.log, append(listeners, local)...)
	})
	return group.Wait()
}

// defaultFlowLog is in the directory that systemd has made for the unit.
func defaultFlowLog() string {
	return filepath.Join(cmp.Or(os.Getenv("LOGS_DIRECTORY"), "/var/log/gwagent"), "flows.log")
}

func (r *runner) flowLogOutput() io.WriteCloser {
	if r.flowLog != "-" {
		return flowlog.File(r.flowLog)
	}
	signal.Ignore(syscall.SIGPIPE) // or a reader that goes away would end the agent
	return os.Stdout
}

// addSpareThreads gives Go a few more threads than a small VM has cores. With only two, a
// write and the garbage collector can occupy both, and a DHCP packet then waits up to 10 ms
// to be noticed. With a spare one, the kernel wakes its reader at once.
func addSpareThreads() {
	const threads = 4
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < threads {
		runtime.GOMAXPROCS(threads)
	}
}

// listenFreebind binds even to an address that is not there yet: after a reboot, the agent may be the one to add it.
func listenFreebind(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		controlErr := socket.Control(func(fd uintptr) {
			optionErr = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
		})
		return errors.Join(controlErr, optionErr)
	}}
	return config.Listen(ctx, "tcp", address)
}

func (r *runner) tlsConfig(paired pair.Config) (*tls.Config, error) {
	names := r.clientNames
	if len(names) > 0 && len(paired.Peers) > 0 {
		names = append(names, paired.Peers[0].String())
	}
	switch {
	case r.listen == "" && (r.cert+r.key+r.clientCA != "" || len(r.clientNames) > 0):
		return nil, errors.New("the TLS flags need --listen")
	case r.listen == "":
		return nil, nil
	case r.cert == "" || r.key == "" || r.clientCA == "":
		return nil, errors.New("--listen needs --tls-cert, --tls-key and --tls-client-ca: the agent serves no plaintext TCP")
	default:
		return mtls.Server(r.cert, r.key, r.clientCA, names, r.log)
	}
}
