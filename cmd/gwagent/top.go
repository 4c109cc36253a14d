package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "List the hosts by their traffic",
		Long:  "Top measures for a second. On a terminal it goes on, until Ctrl-C.",
		Args:  cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	request := &pb.ListHostUsageRequest{}
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print the API's response, once")
	flags.Uint32Var(&request.Limit, "limit", 20, "list at most `n` hosts")
	flags.StringVar(&request.Network, "network", "", "only hosts of the network with this `name`")
	c.completeFlag(cmd, "network", networkNames)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		out := outputOf(cmd)
		redraws := out.live() && !*asJSON
		show := func(ctx context.Context) error {
			usage, err := c.ListHostUsage(ctx, request)
			switch {
			case redraws && cmd.Context().Err() != nil:
				return nil
			case err != nil:
				return c.friendlyError(err)
			case *asJSON:
				return out.printJSON(render.JSON{}, usage)
			case redraws:
				const otherLines = 2 // the headings, and the count of the rest
				usage.Hosts = usage.GetHosts()[:min(len(usage.GetHosts()), out.height()-otherLines)]
				return out.redraw("", out.view().Usage(usage))
			default:
				return out.print(out.view().Usage(usage))
			}
		}
		for {
			err := c.run(cmd, show)
			if err != nil || !redraws || cmd.Context().Err() != nil {
				return err
			}
		}
	}
	return cmd
}
