package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/pair"
)

// initialSpecPause is the wait between attempts, while a pair is not ready for a write.
const initialSpecPause = 200 * time.Millisecond

// applyInitialSpec does not even read the file once there has been a spec: it could reopen what a later write has closed.
func (r *runner) applyInitialSpec(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
	if r.initialSpec == "" || !a.IsNew() {
		return nil
	}
	source, err := inputFile(r.initialSpec).read(cmd)
	if err != nil {
		return err
	}
	for a.IsNew() {
		_, err := a.Apply(ctx, agent.Write{Caller: "--initial-spec", ExpectedGeneration: new(uint64(0))}, source)
		mayComeLater := errors.Is(err, pair.ErrNoActive) || errors.Is(err, pair.ErrPeerMayHaveSpec)
		if mayComeLater && await(ctx, time.After(initialSpecPause)) {
			continue
		}
		if err != nil && a.IsNew() && ctx.Err() == nil {
			return fmt.Errorf("%s was refused:\n%w", r.initialSpec, err)
		}
		break
	}
	return nil
}
