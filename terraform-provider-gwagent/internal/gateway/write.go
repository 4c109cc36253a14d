package gateway

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Change is what one Terraform resource writes, all or none.
type Change struct {
	Upserts []Upsert
	// Each of Removals is deleted or, if it has no name, emptied.
	Removals []Target
	Pins     []*pb.PreferredPin
	// Impatient makes a refusal final, where it would otherwise wait for other changes to mend it.
	Impatient bool
}

// Target is one of a gateway's resources, and the claim under which it is written.
type Target struct {
	ID     spec.ID
	Claim  spec.Claim
	Adopts bool
}

// Upsert is a resource to create or replace.
type Upsert struct {
	Target
	Message proto.Message
}

// Outcome is that of a change that the gateway has stored.
type Outcome struct {
	Status   *pb.Status // of the whole write, which other changes have shared
	Warnings []*pb.Warning
	// Overwrote is set if one of its resources was there, and meant something else.
	Overwrote bool
}

// Write returns once the gateway has stored the change, or will not.
func (c *Client) Write(ctx context.Context, change Change) (Outcome, error) {
	return c.queue.write(ctx, change)
}

func (c *Client) update(ctx context.Context, request *pb.UpdateRequest) (response *pb.UpdateResponse, err error) {
	err = c.call(ctx, c.timeout, func(ctx context.Context, agent pb.GatewayServiceClient) (err error) {
		response, err = agent.Update(ctx, request)
		return err
	})
	return response, err
}

// Configure gives a gateway that has no spec its first, which is only an uplink. It returns the gateway as it then is.
func (c *Client) Configure(ctx context.Context, uplink *pb.Uplink) (*Snapshot, error) {
	found, err := c.Fetch(ctx)
	if err != nil || found.Spec != nil {
		return found, err
	}
	// The expected generation keeps it from wiping a spec that has come meanwhile.
	request := &pb.ApplyRequest{Spec: &pb.Spec{Uplink: uplink}, ExpectedGeneration: new(uint64(0))}
	err = c.call(ctx, c.timeout, func(ctx context.Context, agent pb.GatewayServiceClient) error {
		_, err := agent.Apply(ctx, request)
		return err
	})
	if err != nil && reasonOf(err) != "STALE" {
		return nil, err
	}
	return c.Fetch(ctx)
}
