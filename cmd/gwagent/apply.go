package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [-f] FILE",
		Short: "Replace the gateway's spec",
		Long: `Apply replaces the whole spec, and prints what that changed. It returns once
the spec is stored and in the kernel. Hosts move afterwards: --wait follows them.

It exits 1 if the spec is refused, or is stored but a resource has failed.`,
		Example: "  gwagent apply -f gateway.yaml --wait",
	}
	w := newWriter(cmd)
	file := addFileFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		wanted, err := file.read(cmd)
		if err != nil {
			return err
		}
		return w.write(cmd, "applying it again is safe", func(ctx context.Context) (render.Write, error) {
			return w.Apply(ctx, &pb.ApplyRequest{
				Spec: wanted, StoreId: w.storeID, ExpectedGeneration: w.expectedGeneration(cmd), Comment: w.comment, ConfirmWithin: w.confirmation(),
			})
		})
	}
	return cmd
}
