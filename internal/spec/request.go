package spec

import (
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// UpdateAsAsked is Update under the request's claims, and with the pins that it prefers.
func (g *Gateway) UpdateAsAsked(req *pb.UpdateRequest) (*Delta, error) {
	p := &parser{}
	claims := p.askedClaims(req)
	preferred := p.preferredPins(req.GetPreferredPins())
	if err := p.err(); err != nil {
		return nil, err
	}
	if err := g.checkOwners(req.GetUpsert(), claims); err != nil {
		return nil, err
	}

	delta, err := g.Update(req.GetUpsert(), g.withoutStale(req.GetDelete(), claims))
	if err != nil {
		g.blameUpserts(err, req.GetUpsert())
		return nil, err
	}
	for id := range ResourcesIn(req.GetUpsert()) {
		if asked, isClaimed := claims[id]; isClaimed {
			delta.setClaim(id, asked.Claim)
		}
	}
	delta.pinPreferred(preferred)
	return delta, nil
}
