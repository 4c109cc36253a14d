package ruleset

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// TableName is the name of the agent's one table, in the inet family.
const TableName = "gwagent"

// Table is the wanted content of the agent's table.
type Table struct {
	Counters []string
	Sets     []*Set
	Chains   []Chain
}

// Chain is a list of rules, which the kernel runs at Hook if there is one.
type Chain struct {
	Name  string
	Hook  Hook
	Rules []Rule
}

// Hook places a base chain in the packet's path. Its policy is always accept.
type Hook struct {
	Type     nftables.ChainType
	Point    nftables.ChainHook
	Priority nftables.ChainPriority
}

// Rule is one rule's expressions.
type Rule []expr.Any

// Set is a named set or map.
type Set struct {
	nftables.Set
	Elements Elements // of no concern in a dynamic set, which packets fill

	// Follows names a set whose keys take their namesakes in this one with them when they go.
	Follows string
}

// Elements are a set's keys, with their values if it is a map.
type Elements map[Key]Value

// Key is an element's key in the kernel's encoding. A range of concatenated
// fields is its first key followed by its last.
type Key string

// IntervalEnd follows the key of an element that ends a range of one field, and is itself outside it.
const IntervalEnd Key = "\x01"

// Value is an element's data in the kernel's encoding.
type Value string
