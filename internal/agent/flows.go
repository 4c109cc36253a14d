package agent

import (
	"context"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxWalks is how many callers may walk the flows at once, which bounds their memory and leaves a core for the rest.
const maxWalks = 2

// FlowFilter selects flows.
type FlowFilter = status.FlowFilter

// Flows returns a page of the live flows. The network may be empty.
func (a *Agent) Flows(ctx context.Context, network spec.Name, filter FlowFilter, size int) (response *pb.ListFlowsResponse, err error) {
	err = a.withFlowWalk(ctx, network, func(view status.View, only *spec.Network) error {
		filter.Network = only
		response, err = view.Flows(filter, size)
		return err
	})
	return response, err
}

// Usage returns the busiest hosts. The network may be empty.
func (a *Agent) Usage(ctx context.Context, network spec.Name, limit int) (response *pb.ListHostUsageResponse, err error) {
	err = a.withFlowWalk(ctx, network, func(view status.View, only *spec.Network) error {
		response, err = view.Usage(ctx, only, limit)
		return err
	})
	return response, err
}

func (a *Agent) withFlowWalk(ctx context.Context, network spec.Name, walk func(status.View, *spec.Network) error) error {
	select {
	case a.walks <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-a.walks }()

	view := a.view()
	if err := needSpec(view.State); err != nil {
		return err
	}
	only := view.Gateway.Network(network)
	if only == nil && network != "" {
		return spec.Violations{{Reason: problem.MissingReference, Path: "network", Value: string(network), Message: spec.Quote(string(network)) + " is not among the networks"}}
	}
	return walk(view, only)
}
