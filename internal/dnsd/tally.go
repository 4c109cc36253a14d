package dnsd

import (
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

// tally counts replies by code. The rare codes beyond REFUSED share the last place.
type tally [otherCodes + 1]atomic.Uint64

const otherCodes = dns.RcodeRefused + 1

func (t *tally) add(rcode int) { t[min(rcode, otherCodes)].Add(1) }

// Replies returns how many queries each network has answered, by the name of the reply's code.
func (s *Server) Replies() map[spec.Name]map[string]uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	replies := make(map[spec.Name]map[string]uint64, len(s.quotas))
	for network, q := range s.quotas {
		counts := map[string]uint64{"OTHER": q.replies[otherCodes].Load()}
		for rcode := range otherCodes {
			counts[dns.RcodeToString[rcode]] = q.replies[rcode].Load()
		}
		replies[network] = counts
	}
	return replies
}
