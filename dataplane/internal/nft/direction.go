package nft

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
)

// directedKeys are the conntrack keys that the table uses and that need a direction.
var directedKeys = []uint64{unix.NFT_CT_DST_IP, unix.NFT_CT_DST_IP6, unix.NFT_CT_PROTO_DST}

// withDirections makes a rule's message read those keys in the original direction. The library sends no direction
// for an address, which the kernel refuses, and one of the wrong size for a port, of which it logs a complaint.
func withDirections(message []byte) []byte {
	if !bytes.Contains(message, []byte("ct\x00")) {
		return message
	}
	rule := nfnl.Attrs(message[nfnl.HeaderLen:])
	var expressions nfnl.Attrs
	for _, e := range rule.Get(unix.NFTA_RULE_EXPRESSIONS).All() {
		data := e.Get(unix.NFTA_EXPR_DATA)
		if e.Get(unix.NFTA_EXPR_NAME).Text() == "ct" && slices.Contains(directedKeys, data.Get(unix.NFTA_CT_KEY).Uint()) {
			const original = 0
			directed := without(data, unix.NFTA_CT_DIRECTION).With(unix.NFTA_CT_DIRECTION, []byte{original})
			e = without(e, unix.NFTA_EXPR_DATA).WithNested(unix.NFTA_EXPR_DATA, directed)
		}
		expressions = expressions.WithNested(unix.NFTA_LIST_ELEM, e)
	}
	return slices.Concat(message[:nfnl.HeaderLen], without(rule, unix.NFTA_RULE_EXPRESSIONS).WithNested(unix.NFTA_RULE_EXPRESSIONS, expressions))
}

func without(attrs nfnl.Attrs, kind uint16) (rest nfnl.Attrs) {
	for attr, value := range attrs.All() {
		if attr.Type() != kind {
			rest = rest.With(uint16(attr), value)
		}
	}
	return rest
}
