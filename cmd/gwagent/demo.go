package main

import (
	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/demo"
	"github.com/gwagent/gwagent/internal/pair"
)

func newDemoCommand() *cobra.Command {
	var ofPair bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch the real agent move a host, in a throw-away network",
		Long: `Demo starts the agent, a host and an outside peer in private namespaces, and
tells what happens as the host is given a reservation and a forward.

It needs nothing installed, changes nothing on this machine, and runs as an
ordinary user wherever user namespaces are allowed.

With --pair it starts two gateways, and cuts the active's power under a live
connection. That needs keepalived and conntrackd on the PATH.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !ofPair {
				return demo.Move(cmd.Context(), cmd.OutOrStdout())
			}
			if err := pair.FindPrograms(); err != nil {
				return err
			}
			return demo.Failover(cmd.Context(), cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&ofPair, "pair", false, "watch a pair of gateways fail over instead")
	return cmd
}
