package main

import (
	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/api"
)

func newCleanupCommand() *cobra.Command {
	var stateDir string
	var force bool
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
			if err := agent.Cleanup(stateDir, force); err != nil {
				return err
			}
			cmd.Println("Restored the recorded sysctls, and removed the recorded addresses and the table.")
			return nil
		},
	}
	addStateDirFlag(cmd, &stateDir)
	cmd.Flags().BoolVar(&force, "force", false, "remove the table even if the state directory has no record of the rest")
	return cmd
}
