package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/render"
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
	c, flags := newClient(cmd, askTimeout), cmd.Flags()
	asJSON := flags.Bool("json", false, "print the API's response; with --watch, one to a line")
	watch := flags.BoolP("watch", "w", false, "print the status again at each change, until interrupted")
	all := flags.Bool("all", false, "list applied resources however many there are")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		out, gap := outputOf(cmd), ""
		show := func(s *pb.Status) error {
			if *asJSON {
				return out.printJSON(render.JSON{OneLine: *watch}, s)
			}
			v := out.view()
			v.All = *all
			text := gap + v.Status(s)
			gap = "\n"
			return out.print(text)
		}
		return c.run(cmd, func(ctx context.Context) error {
			if *watch {
				return c.watch(cmd, show)
			}
			s, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return c.explain(err)
			}
			return show(s)
		})
	}
	return cmd
}

// watch shows each status until interrupted. Only the first must come within the
// timeout. After that, it waits for an agent that goes away.
func (c *client) watch(cmd *cobra.Command, show func(*pb.Status) error) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()

	first, connected := time.After(time.Duration(c.timeout)), false
	for feed := c.follow(ctx); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-first:
			return c.explain(status.FromContextError(context.DeadlineExceeded).Err())
		case n := <-feed:
			switch {
			case n.err == nil:
				first, connected = nil, true
				if err := show(n.status); err != nil {
					return err
				}
			case first != nil || !passing(n.err):
				return n.err
			case connected:
				connected = false
				cmd.PrintErr(waitingLine(n.err))
			}
		}
	}
}
