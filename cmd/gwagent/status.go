package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is applied, and why the rest is not",
		Long: `Status shows what the agent observed. It exits 0 whenever the agent answers;
to test for convergence, use wait.`,
		Args: cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print the API's response; with --watch, one to a line")
	watch := flags.BoolP("watch", "w", false, "print the status again at each change, until interrupted")
	all := flags.Bool("all", false, "list applied resources however many there are")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		out := outputOf(cmd)
		gap := "" // a blank line between one status and the next
		var stored *pb.GetSpecResponse
		show := func(s *pb.Status) error {
			if *asJSON {
				return out.printJSON(render.JSON{OneLine: *watch}, s)
			}
			if stored.GetGeneration() != s.GetGeneration() || stored.GetStoreId() != s.GetStoreId() {
				stored = c.specIfAny(cmd.Context())
			}
			view := out.view()
			view.Spec = stored.GetSpec()
			view.All = *all
			text := gap + view.Status(s)
			gap = "\n"
			return out.print(text)
		}
		return c.run(cmd, func(ctx context.Context) error {
			if *watch {
				return c.watch(cmd, show)
			}
			s, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return c.friendlyError(err)
			}
			return show(s)
		})
	}
	return cmd
}

// specIfAny returns nil if the agent does not give it, which is no reason to withhold the status.
func (c *client) specIfAny(ctx context.Context) *pb.GetSpecResponse {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(c.timeout))
	defer cancel()
	stored, _ := c.GetSpec(ctx, &pb.GetSpecRequest{})
	return stored
}

// watch shows each status until interrupted. Only the first must come within the
// timeout. After that, it waits for an agent that goes away.
func (c *client) watch(cmd *cobra.Command, show func(*pb.Status) error) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()

	events := c.follow(ctx)
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(time.Duration(c.timeout)):
		return c.noAnswer()
	case first := <-events:
		if first.err != nil {
			return first.err
		}
		if err := show(first.status); err != nil {
			return err
		}
	}

	connected := true
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-events:
			switch {
			case event.err == nil:
				connected = true
				if err := show(event.status); err != nil {
					return err
				}
			case !isTransient(event.err):
				return event.err
			case connected: // say so once, not at each attempt
				connected = false
				cmd.PrintErr(waitingLine(event.err))
			}
		}
	}
}
