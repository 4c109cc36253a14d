package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	"github.com/gwagent/gwagent/internal/spec"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [-f] FILE",
		Short: "Validate a spec, with no agent and no privileges",
		Long: `Check prints everything that is wrong with a spec. It cannot see conflicts with
the gateway itself, such as a forward on the port of sshd: diff can.`,
	}
	file := addFileFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		source, err := file.read(cmd)
		if err != nil {
			return err
		}
		if _, err := spec.Parse(source); err != nil {
			return fmt.Errorf("%s is not a valid spec:\n%w", file, err)
		}
		return outputOf(cmd).print(render.Line(file.String()) + " is valid\n")
	}
	return cmd
}
