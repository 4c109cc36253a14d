package spec

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// MaxBytes is the largest spec, as a request or as a file.
const MaxBytes = 32 << 20

const (
	maxNetworks     = 64
	maxReservations = 65536
	maxPortPairs    = 131072
	maxStaticNATs   = 65536
	maxRules        = 1000
)

type size struct{ portPairs, bytes int }

// checkLimits runs before all else, because the limits bound the other checks' work.
func checkLimits(src *pb.Spec) (s size, over Violations) {
	s.portPairs = countPortPairs(src.GetForwards())
	check := func(field string, n, limit int, unit string) {
		if n > limit {
			over.refuse(place{field: field}, "has %d %s, and the limit is %d", n, unit, limit)
		}
	}
	check(networksList, len(src.GetNetworks()), maxNetworks, "networks")
	check(reservationsList, len(src.GetReservations()), maxReservations, "reservations")
	check(forwardsList, s.portPairs, maxPortPairs, "protocol-port pairs")
	check(staticNATsList, len(src.GetStaticNats()), maxStaticNATs, "static NATs")
	check(rulesList, len(src.GetFirewallRules()), maxRules, "rules")
	if over == nil {
		// Updates could otherwise grow a spec that can no longer be sent whole.
		s.bytes = proto.Size(src)
		check(specPath, s.bytes, MaxBytes, "bytes")
	}
	return s, over
}

// countPortPairs counts a forward with a bad value as one pair.
func countPortPairs(forwards []*pb.Forward) int {
	pairs := len(forwards)
	if pairs > maxPortPairs {
		return pairs
	}
	for _, f := range forwards {
		protocols, protocolErr := parsePortProtocols(f.GetProtocol())
		ports, portsErr := parsePorts(f.GetPublicPort())
		if protocolErr == nil && portsErr == nil {
			pairs += len(protocols)*ports.Len() - 1
		}
	}
	return pairs
}
