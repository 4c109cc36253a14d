package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newLeasesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leases",
		Short: "List the addresses that hosts hold",
		Args:  cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	request := &pb.ListLeasesRequest{}
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print the API's response, with every page in one")
	flags.StringVar(&request.Network, "network", "", "only leases of the network with this `name`")
	flags.StringVar(&request.Mac, "mac", "", "only leases of the host with this `MAC`")
	flags.StringVar(&request.Ip, "ip", "", "only leases within this `address` or CIDR")
	flags.BoolVar(&request.MovingOnly, "moving", false, "only leases whose host has to move")
	c.completeFlag(cmd, "network", networkNames)
	c.completeFlag(cmd, "mac", leasedMACs)
	c.completeFlag(cmd, "ip", leasedAddresses)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.run(cmd, func(ctx context.Context) error {
			leases, err := c.allLeases(ctx, request)
			if err != nil {
				return err
			}
			out := outputOf(cmd)
			if *asJSON {
				return out.printJSON(render.JSON{}, &pb.ListLeasesResponse{Leases: leases})
			}
			return out.print(out.view().Leases(leases))
		})
	}
	return cmd
}

func (c *client) allLeases(ctx context.Context, request *pb.ListLeasesRequest) ([]*pb.Lease, error) {
	var all []*pb.Lease
	for {
		page, err := c.ListLeases(ctx, request)
		if err != nil {
			return nil, c.friendlyError(err)
		}
		all = append(all, page.GetLeases()...)
		if page.GetNextPageToken() == "" {
			return all, nil
		}
		request.PageToken = page.GetNextPageToken()
	}
}
