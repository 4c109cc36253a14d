package nft

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Attributes and flags that x/sys lacks.
const (
	attrChainFlags   = 10
	chainFlagBinding = 4 // an anonymous chain, which goes with its rule
	setFlagConcat    = 0x80
)

// layout is all of the kernel's table but the elements of its sets.
type layout struct {
	exists  bool
	flags   uint64
	chains  map[string]*chain
	sets    map[string]setShape
	objects map[object]bool
}

type chain struct {
	hook  ruleset.Hook
	drops bool // its policy
	rules []rule
}

type rule struct {
	handle  uint64
	meaning meaning
}

// setShape is what cannot change in a set that exists.
type setShape struct{ flags, keyType, keyLen, dataLen, size uint64 }

type object struct {
	name string
	kind nftables.ObjType
}

// Reader reads nftables over raw netlink. The library's own reader drops some
// expressions and fails on others, and has no generation and no lookup by key.
type Reader struct{ conn nfnl.Conn }

// Close releases the reader's socket.
func (r *Reader) Close() { r.conn.Close() }

func (r *Reader) get(kind uint8, flags netlink.HeaderFlags, attrs nfnl.Attrs, each func(nfnl.Attrs)) error {
	request := nfnl.Request{Subsystem: unix.NFNL_SUBSYS_NFTABLES, Type: kind, Family: unix.NFPROTO_INET, Flags: flags, Attrs: attrs}
	return r.conn.Do(request, func(_ uint8, reply nfnl.Attrs) { each(reply) })
}

// In every kind of message, the table's name is the first attribute.
const attrTable = unix.NFTA_TABLE_NAME

func inTable() nfnl.Attrs { return nfnl.Attrs{}.WithText(attrTable, ruleset.TableName) }

// dump lists the things of one kind in our table. Not every kind can be filtered by the kernel.
func (r *Reader) dump(kind uint8, each func(nfnl.Attrs)) error {
	err := r.get(kind, netlink.Dump, inTable(), func(a nfnl.Attrs) {
		if a.Get(attrTable).Text() == ruleset.TableName {
			each(a)
		}
	})
	return unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// generation returns a number that rises with each transaction on any table.
func (r *Reader) generation() (generation uint64, err error) {
	err = r.get(unix.NFT_MSG_GETGEN, 0, nil, func(a nfnl.Attrs) { generation = a.Get(unix.NFTA_GEN_ID).Uint() })
	if err != nil {
		return 0, fmt.Errorf("read the nftables generation: %w", err)
	}
	return generation, nil
}

func (r *Reader) layout() (*layout, error) {
	l := emptyLayout()
	err := errors.Join(
		r.dump(unix.NFT_MSG_GETTABLE, func(a nfnl.Attrs) { l.exists, l.flags = true, a.Get(unix.NFTA_TABLE_FLAGS).Uint() }),
		r.dump(unix.NFT_MSG_GETCHAIN, l.addChain),
		r.dump(unix.NFT_MSG_GETRULE, l.addRule),
		r.dump(unix.NFT_MSG_GETSET, l.addSet),
		r.dump(unix.NFT_MSG_GETOBJ, func(a nfnl.Attrs) {
			l.objects[object{a.Get(unix.NFTA_OBJ_NAME).Text(), nftables.ObjType(a.Get(unix.NFTA_OBJ_TYPE).Uint())}] = true
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("read the table: %w", err)
	}
	return l, nil
}

func emptyLayout() *layout {
	return &layout{chains: map[string]*chain{}, sets: map[string]setShape{}, objects: map[object]bool{}}
}

func (l *layout) addChain(a nfnl.Attrs) {
	if a.Get(attrChainFlags).Uint()&chainFlagBinding == 0 {
		l.chains[a.Get(unix.NFTA_CHAIN_NAME).Text()] = decodeChain(a)
	}
}

func decodeChain(a nfnl.Attrs) *chain {
	hook := a.Get(unix.NFTA_CHAIN_HOOK)
	if hook == nil {
		return &chain{}
	}
	return &chain{
		hook: ruleset.Hook{
			Type:     nftables.ChainType(a.Get(unix.NFTA_CHAIN_TYPE).Text()),
			Point:    nftables.ChainHook(hook.Get(unix.NFTA_HOOK_HOOKNUM).Uint()),
			Priority: nftables.ChainPriority(hook.Get(unix.NFTA_HOOK_PRIORITY).Uint()),
		},
		drops: nftables.ChainPolicy(a.Get(unix.NFTA_CHAIN_POLICY).Uint()) == nftables.ChainPolicyDrop,
	}
}

func (l *layout) addRule(a nfnl.Attrs) {
	if c := l.chains[a.Get(unix.NFTA_RULE_CHAIN).Text()]; c != nil {
		c.rules = append(c.rules, rule{a.Get(unix.NFTA_RULE_HANDLE).Uint(), kernelMeaning(a.Get(unix.NFTA_RULE_EXPRESSIONS))})
	}
}

func (l *layout) addSet(a nfnl.Attrs) {
	shape := setShape{
		flags:   a.Get(unix.NFTA_SET_FLAGS).Uint(),
		keyType: a.Get(unix.NFTA_SET_KEY_TYPE).Uint(),
		keyLen:  a.Get(unix.NFTA_SET_KEY_LEN).Uint(),
		dataLen: a.Get(unix.NFTA_SET_DATA_LEN).Uint(),
		size:    a.Get(unix.NFTA_SET_DESC).Get(unix.NFTA_SET_DESC_SIZE).Uint(),
	}
	if shape.flags&unix.NFT_SET_ANONYMOUS == 0 { // those go with their rule
		l.sets[a.Get(unix.NFTA_SET_NAME).Text()] = shape
	}
}

func shapeOf(s *ruleset.Set) setShape {
	flag := func(set bool, flag uint64) uint64 {
		if set {
			return flag
		}
		return 0
	}
	return setShape{
		flags: flag(s.IsMap, unix.NFT_SET_MAP) | flag(s.Interval, unix.NFT_SET_INTERVAL) |
			flag(s.Dynamic, unix.NFT_SET_EVAL) | flag(s.HasTimeout, unix.NFT_SET_TIMEOUT) | flag(s.Concatenation, setFlagConcat),
		keyType: uint64(s.KeyType.GetNFTMagic()),
		keyLen:  uint64(s.KeyType.Bytes),
		dataLen: uint64(s.DataType.Bytes),
		size:    uint64(s.Size),
	}
}

// DropPolicy is a chain of another table that drops what its rules do not accept.
type DropPolicy struct{ Family, Table, Chain, Hook string }

// Filters reports whether the chain sees packets of the given family.
func (d DropPolicy) Filters(f spec.Family) bool {
	return d.Family == "inet" || (d.Family == "ip6") == (f == spec.IPv6)
}

var (
	ipFamilies = map[uint8]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}
	hookNames  = map[nftables.ChainHook]string{
		unix.NF_INET_PRE_ROUTING: "prerouting", unix.NF_INET_LOCAL_IN: "input", unix.NF_INET_FORWARD: "forward",
		unix.NF_INET_LOCAL_OUT: "output", unix.NF_INET_POST_ROUTING: "postrouting",
	}
)

// Foreign is what other tables do that bears on ours.
type Foreign struct {
	DropPolicies []DropPolicy
	DNAT         bool // one of them has a chain that can translate destinations
}

func (r *Reader) foreign() (found Foreign, err error) {
	request := nfnl.Request{Subsystem: unix.NFNL_SUBSYS_NFTABLES, Type: unix.NFT_MSG_GETCHAIN, Flags: netlink.Dump}
	err = r.conn.Do(request, func(family uint8, a nfnl.Attrs) {
		table, c := a.Get(attrTable).Text(), decodeChain(a)
		ours := family == unix.NFPROTO_INET && table == ruleset.TableName
		name, isIP := ipFamilies[family]
		if !isIP || ours {
			return
		}
		found.DNAT = found.DNAT || c.hook.Type == nftables.ChainTypeNAT && c.hook.Point == unix.NF_INET_PRE_ROUTING
		if c.drops {
			found.DropPolicies = append(found.DropPolicies, DropPolicy{name, table, a.Get(unix.NFTA_CHAIN_NAME).Text(), hookNames[c.hook.Point]})
		}
	})
	if err != nil {
		return Foreign{}, fmt.Errorf("list the chains of other tables: %w", err)
	}
	return found, nil
}
