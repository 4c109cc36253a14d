package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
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
		return c.run(cmd, func(ctx context.Context) error { return c.awaitConvergence(ctx, outputOf(cmd), nil) })
	}
	return cmd
}

// awaitConvergence shows progress until the gateway has converged. Given a
// write, it ignores the statuses from before that write.
func (c *client) awaitConvergence(ctx context.Context, out *output, write render.Write) error {
	tick := time.NewTicker(time.Second) // for the countdowns
	defer tick.Stop()

	var latest statusEvent // the last status, and any error since
	events := c.follow(ctx)
	for {
		before := latest
		select {
		case <-ctx.Done():
			eraseErr := out.redraw("", "")
			return errors.Join(c.gaveUp(ctx.Err(), latest), eraseErr)
		case <-tick.C:
		case event := <-events:
			switch {
			case isTransient(event.err):
				latest.err = event.err
			case event.err != nil:
				return event.err
			case write != nil && event.status.GetStoreId() != write.GetStoreId():
				return errors.New("the agent now has another store, which lacks this write: apply it again")
			case event.status.GetReason() != "": // such as an unreadable store, whose generation is unknown
				latest = event
			case write != nil && write.GetStatus().GetConfirmDeadline() != nil && event.status.GetGeneration() > write.GetGeneration():
				return errors.New(`a later generation has replaced this one; "gwagent history" says whether it was undone`)
			case write == nil || event.status.GetGeneration() >= write.GetGeneration():
				latest = event
			}
		}

		if latest.status.GetConverged() {
			view := out.view()
			return out.print(view.Settled(before.status, latest.status) + view.Warnings(latest.status) + view.Headline(latest.status))
		}
		if err := showProgress(out, before, latest); err != nil {
			return err
		}
	}
}

// showProgress redraws the board on a terminal. In a pipe it prints what has changed.
func showProgress(out *output, before, now statusEvent) error {
	view := out.view()
	switch {
	case now.err != nil && before.err == nil:
		return out.print(waitingLine(now.err))
	case now.err != nil || now.status == nil:
		return nil
	case out.live():
		return out.redraw(view.Settled(before.status, now.status), view.Board(now.status, out.height()))
	case now.status != before.status:
		return out.print(view.Progress(before.status, now.status))
	default:
		return nil
	}
}

// waitingLine tells of a transient error, without its remedy.
func waitingLine(err error) string {
	problem, _, _ := strings.Cut(err.Error(), "\n")
	return "waiting: " + render.Line(problem) + "\n"
}

// gaveUp says what was left when the wait ended.
func (c *client) gaveUp(why error, latest statusEvent) error {
	view := render.View{Now: time.Now()}
	switch {
	case errors.Is(why, context.Canceled):
		return errInterrupted
	case latest.err != nil:
		return fmt.Errorf("timed out after %s: %w\n%s", &c.timeout, latest.err, view.Unapplied(latest.status))
	case latest.status == nil:
		return c.noAnswer()
	default:
		return fmt.Errorf("timed out after %s: %s%s", &c.timeout, view.Headline(latest.status), view.Unapplied(latest.status))
	}
}
