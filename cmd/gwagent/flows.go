package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// largestPage is the most flows that the agent sends at once.
const largestPage = 10000

func newFlowsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "flows",
		Short:   "List the hosts' live flows, with their translations and bytes",
		Example: "  gwagent flows --host db\n  gwagent flows --host 203.0.113.10 --port 40123",
		Args:    cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	request := &pb.ListFlowsRequest{}
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print the API's response")
	all := flags.Bool("all", false, "list every flow, not just the first 1,000")
	flags.StringVar(&request.Host, "host", "", "only flows of the host with this `name`, MAC, address or CIDR")
	flags.StringVar(&request.Network, "network", "", "only flows of the network with this `name`")
	flags.Uint32Var(&request.Port, "port", 0, "only flows with this `port` at an end")
	c.completeFlag(cmd, "host", hostNames)
	c.completeFlag(cmd, "network", networkNames)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.run(cmd, func(ctx context.Context) error {
			flows, err := c.flows(ctx, request, *all)
			if err != nil {
				return c.friendlyError(err)
			}
			out := outputOf(cmd)
			if *asJSON {
				return out.printJSON(render.JSON{}, flows)
			}
			return out.print(out.view().Flows(flows))
		})
	}
	return cmd
}

// flows returns the first page, or every page in one.
func (c *client) flows(ctx context.Context, request *pb.ListFlowsRequest, all bool) (*pb.ListFlowsResponse, error) {
	if all {
		request.PageSize = largestPage
	}
	var flows []*pb.Flow
	for {
		page, err := c.ListFlows(ctx, request)
		if err != nil {
			return nil, err
		}
		flows = append(flows, page.GetFlows()...)
		if !all || page.GetNextPageToken() == "" {
			page.Flows = flows
			return page, nil
		}
		request.PageToken = page.GetNextPageToken()
	}
}
