package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/render"
	"github.com/gwagent/gwagent/internal/specfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Replace the gateway's spec",
		Long: `Apply replaces the whole spec, and prints what that changed. It returns once
the spec is stored and in the kernel. Hosts move afterwards: --wait follows them.

It exits 1 if the spec is refused, or is stored but a resource has failed.`,
		Example: "  gwagent apply -f gateway.yaml --wait",
		Args:    cobra.NoArgs,
	}
	c, file, flags := newClient(cmd, waitTimeout), addFileFlag(cmd), cmd.Flags()
	wait := flags.Bool("wait", false, "show hosts moving, until every resource is applied")
	generation := flags.Uint64("expected-generation", 0, "change nothing unless the agent is at generation `n` (0: never configured)")
	storeID := flags.String("store-id", "", "change nothing unless the agent's store has this `id`")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		wanted, err := readSpec(cmd, *file, specfile.Read)
		if err != nil {
			return err
		}
		request := &pb.ApplyRequest{Spec: wanted, StoreId: *storeID}
		if flags.Changed("expected-generation") {
			request.ExpectedGeneration = generation
		}
		return c.run(cmd, func(ctx context.Context) error { return c.apply(ctx, outputOf(cmd), request, *wait) })
	}
	return cmd
}

func (c *client) apply(ctx context.Context, out *output, request *pb.ApplyRequest, wait bool) error {
	write, err := c.Apply(ctx, request)
	if err != nil && outcomeUnknown(err) {
		return fmt.Errorf("%w\nThe spec may or may not be stored; applying it again is safe", c.explain(err))
	} else if err != nil {
		return c.explain(err)
	}

	v, s := out.view(), write.GetStatus()
	if err := out.print(v.Written(write.GetGeneration(), write.GetChanges())); err != nil {
		return err
	}
	if render.Failures(s) > 0 {
		v.Color = false
		return errors.New("the spec is stored, but part of it failed; the agent keeps trying:\n" + v.Unapplied(s) + v.Warnings(s))
	}
	if wait {
		return c.await(ctx, out, write)
	}
	return out.print(v.Unapplied(s) + v.Warnings(s))
}
