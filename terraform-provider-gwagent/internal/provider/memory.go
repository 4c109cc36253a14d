package provider

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/netip"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// memory is what an instance of a resource keeps in Terraform's private state.
type memory struct {
	// UID is in all of its claims. Each create and each import makes a new one.
	UID string `json:"uid"`
	// Found has those of its resources that it has yet to claim, with the claims that they have. A refresh cannot write, so
	// an import leaves them as they are until the next change.
	Found spec.Claims `json:"found,omitempty"`
	// Addresses are those of its reservations, for a gateway that has lost them.
	Addresses map[spec.ID]gateway.Addresses `json:"addresses,omitempty"`
	// IsImported is set from an import to the refresh that follows it.
	IsImported bool `json:"is_imported,omitempty"`
}

const memoryKey = "memory"

// privateState is the framework's, whose type is internal to it.
type privateState interface {
	GetKey(ctx context.Context, key string) ([]byte, diag.Diagnostics)
	SetKey(ctx context.Context, key string, value []byte) diag.Diagnostics
}

// recall returns a new instance's memory if there is none.
func recall(ctx context.Context, private privateState, diags *diag.Diagnostics) memory {
	m := memory{UID: rand.Text()}
	stored, unread := private.GetKey(ctx, memoryKey)
	diags.Append(unread...)
	if stored == nil {
		return m
	}
	if err := json.Unmarshal(stored, &m); err != nil {
		diags.AddError("Cannot read the private state", err.Error())
	}
	return m
}

func (m memory) keep(ctx context.Context, private privateState, diags *diag.Diagnostics) {
	stored, err := json.Marshal(m)
	if err != nil {
		diags.AddError("Cannot write the private state", err.Error())
	}
	diags.Append(private.SetKey(ctx, memoryKey, stored)...)
}

// mayManage reports whether a resource with this claim is the instance's, or free for it to take.
func (m memory) mayManage(id spec.ID, claim spec.Claim) bool {
	return m.IsImported || claim.UID == m.UID || claim == spec.Claim{} || claim == m.Found[id]
}

// preferredPins asks for a reservation's former addresses. The agent heeds them only where it has to choose.
func (m memory) preferredPins(id spec.ID) (pins []*pb.PreferredPin) {
	for _, addr := range []netip.Addr{m.Addresses[id].IP, m.Addresses[id].IPv6} {
		if addr.IsValid() {
			pins = append(pins, &pb.PreferredPin{Reservation: string(id.Key), Ip: addr.String()})
		}
	}
	return pins
}
