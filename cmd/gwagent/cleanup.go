package main

import (
	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/api"
)

func newCleanupCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Undo what a stopped agent did to the kernel",
		Long: "Restore the sysctls, then remove the agent's addresses and its nftables table.\n" +
			"The stored spec and leases are kept, so the next start puts everything back.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := needCapabilities(netAdmin, netRaw); err != nil {
				return err
			}
			if err := api.CheckSocket(socketPath(cmd)); err != nil {
				return err
			}
			if err := agent.Cleanup(stateDir); err != nil {
				return err
			}
			cmd.Println("Restored the sysctls, and removed the agent's addresses and table.")
			return nil
		},
	}
	addStateDirFlag(cmd, &stateDir)
	return cmd
}
