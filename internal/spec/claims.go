package spec

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Claims let writers share a gateway. The owner keeps one writer off another's resources, and still lets it repeat a
// create whose reply it never got. The uid keeps the late deletion of an object from deleting its successor of the same name.

const maxClaimText = 128

// Claim says who manages a resource. Its zero value is none.
type Claim struct {
	Owner string `json:"owner"`
	UID   string `json:"uid"`
}

// Claims are those of some resources.
type Claims map[ID]Claim

// Claim returns a resource's claim.
func (g *Gateway) Claim(id ID) Claim { return g.claims.Get(id) }

// ClaimCount returns the number of claims.
func (g *Gateway) ClaimCount() int { return g.claims.Len() }

// ClaimMessages returns the claims, with the names spelt as in the spec.
func (g *Gateway) ClaimMessages() (messages []*pb.Claim) {
	for id, claim := range g.claims.All() {
		messages = append(messages, &pb.Claim{Path: g.Get(id).Info().Path(), Owner: claim.Owner, Uid: claim.UID})
	}
	return messages
}

// ParseClaimText reads an owner or a uid.
func ParseClaimText(text string) (string, error) {
	if len(text) > maxClaimText {
		return "", misspelt(text, "is longer than the limit of %d bytes", maxClaimText)
	}
	return parseText(text)
}

// askedClaim is a claim in an update.
type askedClaim struct {
	Claim
	adopts bool
}

func (p *parser) askedClaims(req *pb.UpdateRequest) map[ID]askedClaim {
	isWritten := map[ID]bool{}
	for id := range ResourcesIn(req.GetUpsert()) {
		isWritten[id] = true
	}
	for id := range idsIn(req.GetDelete()) {
		isWritten[id] = true
	}

	claims := map[ID]askedClaim{}
	for i, src := range req.GetClaims() {
		at := fieldPlace("claims").item(i)
		id, ok := require(p, at.dot("path"), src.GetPath(), ParseID)
		owner, _ := require(p, at.dot("owner"), src.GetOwner(), ParseClaimText)
		uid, _ := require(p, at.dot("uid"), src.GetUid(), ParseClaimText)
		_, repeats := claims[id]
		switch {
		case !ok: // it has been reported
		case repeats:
			p.badValue(at.dot("path"), src.GetPath(), "is claimed twice")
		case !isWritten[id]:
			p.badValue(at.dot("path"), src.GetPath(), "is neither upserted nor deleted")
		default:
			claims[id] = askedClaim{Claim{owner, uid}, src.GetAdopt()}
		}
	}
	return claims
}

// checkOwners refuses the upserts that would take over another writer's resource.
func (g *Gateway) checkOwners(upsert *pb.Spec, claims map[ID]askedClaim) error {
	var refused findings
	for id := range ResourcesIn(upsert) {
		asked, isClaimed := claims[id]
		owner := g.Claim(id).Owner
		if !isClaimed || asked.adopts || !g.has(id) || owner == asked.Owner {
			continue
		}
		message := fmt.Sprintf("already exists, and belongs to the owner %s", Quote(owner))
		if owner == "" {
			message = "already exists, and no owner has claimed it"
		}
		refused.record(Violation{Reason: problem.Claimed, Path: g.Get(id).Info().Path(), Value: owner, Message: message})
	}
	return refused.err()
}

// withoutStale leaves out the deletions whose claim is not the resource's.
func (g *Gateway) withoutStale(remove *pb.ResourceNames, claims map[ID]askedClaim) *pb.ResourceNames {
	if len(claims) == 0 {
		return remove
	}
	kept := &pb.ResourceNames{}
	for id := range idsIn(remove) {
		asked, isClaimed := claims[id]
		if !isClaimed || asked.adopts || asked.Claim == g.Claim(id) {
			id.AddTo(kept)
		}
	}
	return kept
}

// setClaim changes a delta that is still being built. A resource that the new gateway lacks gets no claim.
func (d *Delta) setClaim(id ID, claim Claim) {
	if claim != (Claim{}) && d.New.has(id) {
		d.New.claims.Set(id, claim)
	} else {
		d.New.claims.Delete(id)
	}
	if d.New.Claim(id) == d.Old.Claim(id) {
		delete(d.reclaimed, id)
		return
	}
	if d.reclaimed == nil {
		d.reclaimed = map[ID]bool{}
	}
	d.reclaimed[id] = true
}

func (d *Delta) withClaims(claims Claims) *Delta {
	for id, claim := range claims {
		d.setClaim(id, claim)
	}
	return d
}

// endClaims ends those of the resources that the edits delete.
func (d *Delta) endClaims() {
	if d.Old.ClaimCount() == 0 {
		return
	}
	for _, e := range d.Edits {
		if e.New == nil || e.New.Info().Source == nil {
			d.setClaim(e.Info().ID(), Claim{})
		}
	}
}

// KeepClaims gives the resources that are in both gateways the claims that they have in the old one.
func (d *Delta) KeepClaims() {
	for id := range d.Reclaimed() {
		if d.Old.has(id) {
			d.setClaim(id, d.Old.Claim(id))
		}
	}
}

// Reclaimed yields, in order, the resources whose claim begins, changes or ends.
func (d *Delta) Reclaimed() iter.Seq[ID] {
	return slices.Values(slices.SortedFunc(maps.Keys(d.reclaimed), ID.Compare))
}
