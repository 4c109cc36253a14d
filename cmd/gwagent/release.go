package main

import (
	"context"
	"net/netip"

	"github.com/spf13/cobra"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newReleaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release IP_OR_MAC",
		Short: "Take a lease back",
		Long: `Release frees the address of a host that is dead within seconds. A running host is refused at its next
renewal, and gets another address; to keep it out, list it in the network's dhcp.ignore.`,
		Args: cobra.ExactArgs(1),
	}
	c := newClient(cmd, askTimeout)
	cmd.ValidArgsFunction = c.completing(leasedAddresses)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &pb.ReleaseLeaseRequest{Mac: args[0]}
		if _, err := netip.ParseAddr(args[0]); err == nil {
			request = &pb.ReleaseLeaseRequest{Ip: args[0]}
		}
		return c.run(cmd, func(ctx context.Context) error {
			released, err := c.ReleaseLease(ctx, request)
			if err != nil {
				return c.friendlyError(err)
			}
			out := outputOf(cmd)
			return out.print(out.view().Leases(released.GetLeases()))
		})
	}
	return cmd
}
