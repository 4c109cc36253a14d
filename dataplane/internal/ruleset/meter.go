package ruleset

import (
	"fmt"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file renders the meters that count a host's flows and packets. limits.go says which limits there are.

// A rule that uses sourceMAC starts with fromEthernet. Without that, nft lists it in a form that it cannot load again.
var sourceMAC = header(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 6)

// isOneHost matches the frames that count by their source MAC. A host can forge any address, but the switch checks that.
func (n Network) isOneHost() (_ Rule, ever bool) {
	r := fromEthernet
	for _, relay := range n.DHCP.Relays.MACs {
		r = rule(r, sourceMAC.compare(expr.CmpOpNeq, relay[:]))
	}
	return r, n.DHCP.Enabled && n.HasMACs
}

// A meter is one of a host's allowances.
type meter struct {
	kind  string
	size  uint32   // an element keeps the size that it was made with, so each has its own sets
	over  expr.Any // matches a packet that is over it
	byMAC bool     // where the network's hosts can be told apart by that
}

func flowMeter(kind string, limit uint32) meter {
	return meter{kind: kind, size: limit, over: &expr.Connlimit{Count: limit, Flags: expr.NFT_CONNLIMIT_F_INV}, byMAC: true}
}

func rateMeter(kind string, perSecond, burst uint32) meter {
	over := &expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(perSecond), Unit: expr.LimitTimeSecond, Burst: burst, Over: true}
	return meter{kind: kind, size: perSecond, over: over, byMAC: true}
}

// count returns the rule that drops a packet if its key is over the allowance.
func (c *compiler) count(m meter, keyName string, key fields) Rule {
	set := nftables.Set{Name: fmt.Sprintf("%s%s_%d", m.kind, keyName, m.size), KeyType: key.kind(), Size: 2 * maxHosts, Dynamic: true}
	operation := uint32(unix.NFT_DYNSET_OP_ADD)
	if _, isRate := m.over.(*expr.Limit); isRate { // a count goes with its last flow, but a rate has to time out
		set.HasTimeout = true
		set.Timeout = time.Minute
		operation = unix.NFT_DYNSET_OP_UPDATE
	}
	c.set(set)
	return rule(key.note(set.Name, operation, m.over), goTo("over_limit"))
}

// meter renders a chain that accepts a network's packet unless its host is over the allowance, and returns the way to it.
func (c *compiler) meter(n Network, m meter) Rule { return c.meterThen(accept, n, m) }

func (c *compiler) meterThen(within Rule, n Network, m meter) Rule {
	var rules []Rule
	if isOneHost, ever := n.isOneHost(); ever && m.byMAC {
		rules = append(rules, rule(isOneHost, c.count(m, "_mac", fields{iif, sourceMAC})), rule(isOneHost, within))
	}
	for _, f := range c.families {
		rules = append(rules, rule(f.only(), c.count(m, fmt.Sprint(f.version), fields{f.saddr})))
	}
	chain := fmt.Sprintf("count_%s_from_%s", m.kind, n.Name.Key())
	c.chain(chain, Hook{}, append(rules, within)...)
	return goTo(chain)
}
