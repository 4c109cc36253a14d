// Command gwagent is a VPC gateway's agent, and the client that drives it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
)

func main() {
	version = cmp.Or(version, builtVersion())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := execute(ctx, newRootCommand())
	stop()
	os.Exit(code)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gwagent",
		Short:         "Make a VPC gateway match one spec: NAT, port forwards, DHCP and DNS",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("gwagent {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee \"%s --help\"", err, cmd.CommandPath())
	})
	addSocketFlag(root)
	root.AddCommand(
		newApplyCommand(),
		newBackupCommand(),
		newCheckCommand(),
		newCleanupCommand(),
		newConfirmCommand(),
		newDemoCommand(),
		newDiffCommand(),
		newExplainCommand(),
		newFlowsCommand(),
		newGetCommand(),
		newHandoverCommand(),
		newHistoryCommand(),
		newImportCommand(),
		newLeasesCommand(),
		newReleaseCommand(),
		newRestoreCommand(),
		newRollbackCommand(),
		newRunCommand(),
		newStatusCommand(),
		newTopCommand(),
		newVersionCommand(),
		newWaitCommand(),
	)
	return root
}

// execute runs a command line, and returns its exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errWouldChange):
		return 2
	default:
		// cobra indents its suggestions with tabs, which render.Lines would spell out.
		message := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n\t", "\n  ")
		root.PrintErrln("gwagent:", render.Lines(message))
		return 1
	}
}
