package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file lets the shell complete the names that the agent knows. If it cannot be reached, nothing is offered.

// completionTimeout is how long the shell waits after the Tab key.
const completionTimeout = 2 * time.Second

// A wordSource asks the agent for words. Each may be followed by a tab and its description.
type wordSource func(context.Context, *client) []string

func (c *client) completing(source wordSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, start string) (words []string, _ cobra.ShellCompDirective) {
		c.timeout = timeout(completionTimeout)
		_ = c.run(cmd, func(ctx context.Context) error {
			words = source(ctx, c)
			return nil
		})
		return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, start) }), cobra.ShellCompDirectiveNoFileComp
	}
}

func (c *client) completeFlag(cmd *cobra.Command, flag string, source wordSource) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, c.completing(source)))
}

func completeKeywords(cmd *cobra.Command, flag string, keywords ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(keywords, cobra.ShellCompDirectiveNoFileComp)))
}

func (c *client) addGenerationFlag(cmd *cobra.Command, usage string) *uint64 {
	generation := cmd.Flags().Uint64("generation", 0, usage)
	c.completeFlag(cmd, "generation", generations)
	return generation
}

func generations(ctx context.Context, c *client) (words []string) {
	history, _ := c.ListRevisions(ctx, &pb.ListRevisionsRequest{})
	for _, r := range history.GetRevisions() {
		words = append(words, fmt.Sprintf("%d\t%s", r.GetGeneration(), render.Line(r.GetComment())))
	}
	return words
}

func resourcePaths(ctx context.Context, c *client) (words []string) {
	for kind := range spec.Kinds() {
		words = append(words, kind.String())
	}
	stored, _ := c.GetSpec(ctx, &pb.GetSpecRequest{})
	for i, r := range spec.Split(stored.GetSpec()) {
		if r.Position != 0 { // it is in a list
			words = append(words, spec.ElementPath(r.Kind.String(), i, r.Source))
		}
	}
	return words
}

func networkNames(ctx context.Context, c *client) (words []string) {
	stored, _ := c.GetSpec(ctx, &pb.GetSpecRequest{})
	for _, n := range stored.GetSpec().GetNetworks() {
		words = append(words, render.Line(strings.TrimSpace(n.GetName())))
	}
	return words
}

func hostNames(ctx context.Context, c *client) (words []string) {
	page, _ := c.ListLeases(ctx, &pb.ListLeasesRequest{})
	for _, l := range page.GetLeases() {
		words = append(words, render.Line(cmp.Or(l.GetReservation(), l.GetHostname(), l.GetIp())))
	}
	return words
}

// leaseField offers one field of each lease on the first page, described by the host's name.
func leaseField(text func(*pb.Lease) string) wordSource {
	return func(ctx context.Context, c *client) (words []string) {
		page, _ := c.ListLeases(ctx, &pb.ListLeasesRequest{})
		for _, l := range page.GetLeases() {
			words = append(words, render.Line(text(l))+"\t"+render.Line(l.GetHostname()))
		}
		return words
	}
}

var (
	leasedAddresses = leaseField((*pb.Lease).GetIp)
	leasedMACs      = leaseField((*pb.Lease).GetMac)
)
