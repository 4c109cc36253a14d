package nft

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unique"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// fingerprint is a rule's bytecode in a form that is the same whether we sent it or
// the kernel reported it. The kernel reorders attributes, spells out zeros,
// drops nesting flags and adds what it derived; comparing raw bytes would
// "repair" a correct rule for ever. It is interned, so comparing two is one instruction.
type fingerprint = unique.Handle[string]

// fingerprints holds the fingerprints of each chain's rules, in order. They take far longer to work out than to compare.
type fingerprints map[string][]fingerprint

// fingerprintsOf returns those of a layout, and works out only the ones that t lacks.
func (t target) fingerprintsOf(layout *ruleset.Layout) (fingerprints, error) {
	earlier := map[string][]*ruleset.Rule{}
	if t.Layout != nil {
		for _, chain := range t.Chains {
			earlier[chain.Name] = chain.Rules
		}
	}
	all := make(fingerprints, len(layout.Chains))
	for _, chain := range layout.Chains {
		var err error
		all[chain.Name], err = chainFingerprints(chain.Rules, earlier[chain.Name], t.fingerprints[chain.Name])
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// chainFingerprints returns those of a chain's rules, given its earlier rules and theirs.
func chainFingerprints(rules, earlierRules []*ruleset.Rule, earlier []fingerprint) ([]fingerprint, error) {
	if slices.Equal(rules, earlierRules) {
		return earlier, nil
	}
	known := make(map[*ruleset.Rule]fingerprint, len(earlier))
	for i, r := range earlierRules {
		known[r] = earlier[i]
	}
	next := make([]fingerprint, len(rules))
	for i, r := range rules {
		if same, ok := known[r]; ok {
			next[i] = same
			continue
		}
		var err error
		next[i], err = wantedFingerprint(*r)
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}

func wantedFingerprint(r ruleset.Rule) (fingerprint, error) {
	var m []byte
	for _, e := range r {
		encoded, err := expr.Marshal(unix.NFPROTO_INET, e)
		if err != nil {
			return fingerprint{}, fmt.Errorf("encode %T: %w", e, err)
		}
		m = appendExpr(m, encoded)
	}
	return unique.Make(string(m)), nil
}

func kernelFingerprint(expressions nfnl.Attrs) fingerprint {
	var m []byte
	for _, e := range expressions.All() {
		m = appendExpr(m, e)
	}
	return unique.Make(string(m))
}

func appendExpr(m nfnl.Attrs, e nfnl.Attrs) nfnl.Attrs {
	type attribute struct {
		kind  uint16
		value []byte
	}
	name := e.Get(unix.NFTA_EXPR_NAME).Text()
	var attributes []attribute
	for attr, value := range e.Get(unix.NFTA_EXPR_DATA).All() {
		switch {
		case name == "nat" && attr.Type() == unix.NFTA_NAT_FLAGS:
			value = []byte{byte(value.Uint() &^ unix.NF_NAT_RANGE_MAP_IPS)}
		case name == "dynset" && attr.Type() == unix.NFTA_DYNSET_EXPR:
			value = appendExpr(nil, value)
		case attr.Nested():
			value = withoutFlags(value)
		}
		value = bytes.TrimRight(value, "\x00")
		if len(value) > 0 {
			attributes = append(attributes, attribute{attr.Type(), value})
		}
	}
	slices.SortFunc(attributes, func(a, b attribute) int { return cmp.Compare(a.kind, b.kind) })

	m = m.WithText(0, name)
	for _, a := range attributes {
		m = m.With(a.kind, a.value)
	}
	return m
}

func withoutFlags(attrs nfnl.Attrs) (plain nfnl.Attrs) {
	for attr, value := range attrs.All() {
		if attr.Nested() {
			value = withoutFlags(value)
		}
		plain = plain.With(attr.Type(), value)
	}
	return plain
}
