package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every resource is applied",
		Long: `Wait shows what is not applied yet, and exits 0 once everything is. It also
waits for an agent that is not up yet, restarts, or has no spec.`,
		Args: cobra.NoArgs,
	}
	c := newClient(cmd, waitTimeout)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.run(cmd, func(ctx context.Context) error { return c.await(ctx, outputOf(cmd), nil) })
	}
	return cmd
}

// await shows progress until the gateway has converged: on the given write or a
// later one, if there is one.
func (c *client) await(ctx context.Context, out *output, write *pb.ApplyResponse) error {
	tick := time.NewTicker(time.Second) // for the countdowns
	defer tick.Stop()

	var seen news // the last status, and any error since
	for feed := c.follow(ctx); ; {
		before := seen
		select {
		case <-ctx.Done():
			return errors.Join(c.gaveUp(ctx.Err(), seen), out.print(""))
		case <-tick.C:
		case n := <-feed:
			switch {
			case passing(n.err):
				seen.err = n.err
			case n.err != nil:
				return n.err
			case write != nil && n.status.GetStoreId() != write.GetStoreId():
				return errors.New("the agent now has another store, which lacks this write: apply it again")
			case n.status.GetGeneration() >= write.GetGeneration() || n.status.GetReason() != "":
				seen = n
			}
		}

		if v, s := out.view(), seen.status; s.GetConverged() {
			return out.print(v.Settled(before.status, s) + v.Warnings(s) + v.Headline(s))
		}
		if err := showProgress(out, before, seen); err != nil {
			return err
		}
	}
}

func showProgress(out *output, before, now news) error {
	v := out.view()
	switch {
	case now.err != nil && before.err == nil:
		return out.print(waitingLine(now.err))
	case now.err != nil || now.status == nil:
		return nil
	case out.live():
		return out.redraw(v.Settled(before.status, now.status), v.Board(now.status, out.height()))
	case now.status != before.status:
		return out.print(v.Progress(before.status, now.status))
	default:
		return nil
	}
}

// waitingLine tells of a passing error, without its remedy.
func waitingLine(err error) string {
	problem, _, _ := strings.Cut(err.Error(), "\n")
	return "waiting: " + render.Line(problem) + "\n"
}

func (c *client) gaveUp(why error, seen news) error {
	switch v := (render.View{Now: time.Now()}); {
	case errors.Is(why, context.Canceled):
		return errInterrupted
	case seen.err != nil:
		return fmt.Errorf("timed out after %s: %w\n%s", &c.timeout, seen.err, v.Unapplied(seen.status))
	case seen.status == nil:
		return c.explain(status.FromContextError(why).Err())
	default:
		return fmt.Errorf("timed out after %s: %s%s", &c.timeout, v.Headline(seen.status), v.Unapplied(seen.status))
	}
}
