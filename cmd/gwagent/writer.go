package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gwagent/gwagent/internal/cli/render"
)

// writer is a client with the flags that apply and rollback share.
type writer struct {
	*client
	wait             bool
	expected         uint64
	storeID, comment string
	confirmWithin    timeout
}

func newWriter(cmd *cobra.Command) *writer {
	w := &writer{client: newClient(cmd, waitTimeout)}
	flags := cmd.Flags()
	flags.BoolVar(&w.wait, "wait", false, "show hosts moving, until every resource is applied")
	flags.Uint64Var(&w.expected, "expected-generation", 0, "change nothing unless the agent is at generation `n` (0: never configured)")
	flags.StringVar(&w.storeID, "store-id", "", "change nothing unless the agent's store has this `id`")
	flags.StringVar(&w.comment, "comment", "", "keep this `text` in the history")
	flags.Var(&w.confirmWithin, "confirm-within", `undo the change unless "gwagent confirm" is run within this time`)
	flags.Lookup("confirm-within").DefValue = ""
	return w
}

func (w *writer) expectedGeneration(cmd *cobra.Command) *uint64 {
	if !cmd.Flags().Changed("expected-generation") {
		return nil
	}
	return &w.expected
}

func (w *writer) confirmation() *durationpb.Duration {
	if w.confirmWithin == 0 {
		return nil
	}
	return durationpb.New(time.Duration(w.confirmWithin))
}

// write makes a call, and prints its outcome. If that is unknown, the error ends with advice.
func (w *writer) write(cmd *cobra.Command, advice string, call func(context.Context) (render.Write, error)) error {
	return w.run(cmd, func(ctx context.Context) error {
		write, err := call(ctx)
		if err != nil && outcomeUnknown(err) {
			return fmt.Errorf("%w\nThe spec may or may not be stored; %s", w.friendlyError(err), advice)
		}
		if err != nil {
			return w.friendlyError(err)
		}

		out := outputOf(cmd)
		view := out.view()
		status := write.GetStatus()
		if err := out.print(view.Written(write) + view.Unreplicated(write) + view.Confirmation(status)); err != nil {
			return err
		}
		if render.Failures(status) > 0 {
			view.Color = false // an error is printed with its control characters spelled out
			return errors.New("the spec is stored, but part of it failed; the agent keeps trying:\n" + view.Unapplied(status) + view.Warnings(status))
		}
		if w.wait {
			return w.awaitConvergence(ctx, out, write)
		}
		return out.print(view.Unapplied(status) + view.Warnings(status))
	})
}
