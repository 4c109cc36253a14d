package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "explain",
		Short:   "Say what would happen to a packet, and why",
		Example: "  gwagent explain --protocol tcp --from 198.51.100.7 --to 203.0.113.10:2023",
		Args:    cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	request := &pb.ExplainRequest{}
	flags := cmd.Flags()
	flags.StringVar(&request.Protocol, "protocol", "", "tcp, udp, icmp or a `number`")
	flags.StringVar(&request.From, "from", "", "the sender's `address`")
	flags.StringVar(&request.To, "to", "", "the `address:port` that it sends to; no port for ICMP")
	flags.StringVar(&request.Interface, "interface", "", "the `link` that it arrives on (default: the one that leads to the sender)")
	flags.Uint32Var(&request.IcmpCode, "icmp-code", 0, "the ICMP `code`")
	icmpType := flags.Uint32("icmp-type", 0, "the ICMP `type` (default: an echo request)")
	asJSON := flags.Bool("json", false, "print the response as JSON")
	completeKeywords(cmd, "protocol", "tcp", "udp", "icmp")
	c.completeFlag(cmd, "from", leasedAddresses)
	for _, name := range []string{"protocol", "from", "to"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.Changed("icmp-type") {
			request.IcmpType = icmpType
		}
		return c.run(cmd, func(ctx context.Context) error {
			response, err := c.Explain(ctx, request)
			if err != nil {
				return c.friendlyError(err)
			}
			out := outputOf(cmd)
			if *asJSON {
				return out.printJSON(render.JSON{}, response)
			}
			return out.print(out.view().Explanation(response))
		})
	}
	return cmd
}
