package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/agent"
)

func newRestoreCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill a stopped agent's state directory from a backup",
		Long:  `Restore checks the backup first, and keeps the files that it replaces under names that end in ".old". - is standard input.`,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			backup, err := inputFile(args[0]).open(cmd)
			if err != nil {
				return err
			}
			defer backup.Close()
			if err := os.MkdirAll(stateDir, 0o700); err != nil {
				return fmt.Errorf("make the state directory: %w", err)
			}
			state, err := agent.Restore(stateDir, backup)
			if err != nil {
				return fmt.Errorf("restore %s: %w", inputFile(args[0]), err)
			}
			outlook := "it comes into force"
			if state.Unconfirmed {
				outlook = "it was not yet confirmed, and so is undone"
			}
			return outputOf(cmd).print(fmt.Sprintf("restored generation %d; %s when the agent starts\n", state.Generation, outlook))
		},
	}
	addStateDirFlag(cmd, &stateDir)
	return cmd
}
