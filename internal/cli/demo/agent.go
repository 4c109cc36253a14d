package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const logSuffix = ".log"

// agent is the real daemon. It ends with the demo's PID namespace, and calls wait until it is up.
type agent struct {
	pb.GatewayServiceClient
	name     string
	process  *os.Process
	isKilled atomic.Bool
}

// startAgent runs one on a gateway. If it stops by itself, so does the demo.
func (d *demo) startAgent(name string, gateway *lab.Namespace, flags ...string) (*agent, error) {
	files := filepath.Join(scratch, name)
	log, err := os.Create(files + logSuffix)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(self, append([]string{"run", "--state-dir", files, "--socket", files + ".sock"}, flags...)...)
	cmd.Stderr = log
	if err := gateway.Start(cmd); err != nil {
		return nil, fmt.Errorf("start the agent: %w", err)
	}
	a := &agent{name: name, process: cmd.Process}
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended
		if !a.isKilled.Load() {
			d.abort(fmt.Errorf("the agent stopped: %s", cmd.ProcessState))
		}
	}()

	const redial = 20 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+files+".sock",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: timeout,
		}))
	if err != nil {
		return nil, err
	}
	a.GatewayServiceClient = pb.NewGatewayServiceClient(conn)
	return a, nil
}

func (a *agent) kill() error {
	a.isKilled.Store(true)
	return a.process.Kill()
}

// await returns the first status that satisfies holds.
func (a *agent) await(ctx context.Context, holds func(*pb.Status) bool) (*pb.Status, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.WatchStatus(ctx, &pb.WatchStatusRequest{})
	if err != nil {
		return nil, err
	}
	for {
		status, err := stream.Recv()
		if err != nil || holds(status) {
			return status, err
		}
	}
}

// withAgentLogs adds what the agents logged to an error.
func withAgentLogs(err error) error {
	files, _ := filepath.Glob(filepath.Join(scratch, "*"+logSuffix)) // the pattern is well formed
	for _, file := range files {
		log, unread := os.ReadFile(file)
		err = errors.Join(err, unread, fmt.Errorf("\n%s:\n%s", filepath.Base(file), log))
	}
	return err
}
