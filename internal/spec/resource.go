package spec

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/sorted"
)

// Name is a resource's name, as written. Names are compared ignoring case.
type Name string

// Key returns n in lower case, for comparing and for keying a map.
func (n Name) Key() Name { return Name(strings.ToLower(string(n))) }

// Compare orders names as they are spelt, so it is for keys.
func (n Name) Compare(other Name) int { return strings.Compare(string(n), string(other)) }

// Slot is where a resource stands in its gateway. No two resources of one gateway have the same.
type Slot struct {
	Kind     Kind
	Position Position
}

// Compare orders slots as the spec lists them.
func (s Slot) Compare(other Slot) int {
	if s.Kind != other.Kind {
		return cmp.Compare(s.Kind, other.Kind)
	}
	return s.Position.Compare(other.Position)
}

// Meta is what resources of every kind have.
type Meta struct {
	Slot
	Name   Name          // empty for a single resource, such as the uplink
	Source proto.Message // as it was sent; nil for a single resource that the spec leaves out
}

// Resource is a checked resource of any kind. It does not change.
type Resource interface {
	Info() *Meta

	// canonical returns it as a message, with defaults filled in and one spelling for each meaning.
	canonical() proto.Message
	// release gives up what it took when it was parsed: its MAC, its ports and so on.
	release(*holders)
	// uses returns the resources that it refers to. It is checked again when one of them changes.
	uses() []Resource
	// namedHosts returns the private machines that it names by address.
	namedHosts() []netip.Addr
}

// Info returns m. Every resource has this method by embedding.
func (m *Meta) Info() *Meta { return m }

// Path returns the resource's path in the API, such as "forwards[db-ssh]" or "uplink".
func (m *Meta) Path() string { return m.place().String() }

func (m *Meta) place() place { return place{kind: m.Kind.String(), name: m.Name} }

// Most kinds hold nothing, and refer to nothing.
func (*Meta) release(*holders)         {}
func (*Meta) uses() []Resource         { return nil }
func (*Meta) namedHosts() []netip.Addr { return nil }

// nameIn returns the name in a resource's message, as it was sent. A single resource has none.
func nameIn(message proto.Message) string {
	if named, ok := message.(interface{ GetName() string }); ok {
		return named.GetName()
	}
	return ""
}

// keyIn returns the key under which a resource's message is filed.
func keyIn(message proto.Message) Name { return nameOf(nameIn(message)).Key() }

// sortedByName sorts resources in place, and drops repeats.
func sortedByName[R interface {
	Resource
	comparable
}](resources []R) []R {
	slices.SortFunc(resources, func(a, b R) int { return a.Info().Name.Key().Compare(b.Info().Name.Key()) })
	return slices.Compact(resources)
}

// keysOf returns the resources' names in lower case, each after a prefix.
func keysOf[R Resource](prefix string, resources []R) (keys []string) {
	for _, r := range resources {
		keys = append(keys, prefix+string(r.Info().Name.Key()))
	}
	return keys
}

// collection is the resources of one kind.
type collection struct {
	byName  sorted.Map[Name, Resource]
	inOrder sorted.Map[Position, Resource]
}

func (c collection) fork() collection { return collection{c.byName.Fork(), c.inOrder.Fork()} }

// List is a gateway's resources of one kind.
type List[R Resource] struct{ resources *collection }

// Len returns the number of resources.
func (l List[R]) Len() int { return l.resources.inOrder.Len() }

// Get returns the resource with the given name, ignoring case, or nil.
func (l List[R]) Get(name Name) R {
	r, _ := l.resources.byName.Get(name.Key()).(R)
	return r
}

// All yields the resources in the spec's order.
func (l List[R]) All() iter.Seq[R] {
	return func(yield func(R) bool) {
		for _, r := range l.resources.inOrder.All() {
			if !yield(r.(R)) {
				return
			}
		}
	}
}
