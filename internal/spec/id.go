package spec

import (
	"cmp"
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// ID names a resource, whether or not it exists.
type ID struct {
	Kind Kind
	Key  Name // in lower case; empty for a single resource
}

// IDOf returns the id of the resource that a message describes.
func IDOf(kind Kind, message proto.Message) ID { return ID{kind, keyIn(message)} }

// ID returns the resource's id.
func (m *Meta) ID() ID { return ID{m.Kind, m.Name.Key()} }

// ParseID reads the path of a resource.
func ParseID(path string) (ID, error) {
	field, rest, hasName := strings.Cut(strings.TrimSpace(path), "[")
	name, isClosed := strings.CutSuffix(rest, "]")
	for kind := range kindCount {
		if kind.String() == field && hasName == kind.IsList() && isClosed == hasName {
			return ID{kind, nameOf(name).Key()}, nil
		}
	}
	return ID{}, misspelt(path, "is not the path of a resource, such as forwards[db-ssh] or uplink")
}

// IDAt returns the resource within which a path lies, such as a violation's.
func IDAt(path string) (_ ID, found bool) {
	id, err := ParseID(resourceOf(path))
	return id, err == nil
}

// String returns the resource's path.
func (id ID) String() string { return Path(id.Kind, id.Key) }

// MarshalText returns the path, so that ids can key a map in JSON.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads a path.
func (id *ID) UnmarshalText(path []byte) (err error) {
	*id, err = ParseID(string(path))
	return err
}

// Compare orders ids by kind, then name.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Kind, other.Kind), id.Key.Compare(other.Key))
}

// AddTo puts a named resource among those that an update deletes.
func (id ID) AddTo(names *pb.ResourceNames) { id.Kind.addNameTo(names, string(id.Key)) }

// Get returns the resource that has an id, or nil.
func (g *Gateway) Get(id ID) Resource { return g.Resources(id.Kind).Get(id.Key) }

// has reports whether the spec gives the resource. A single one that it leaves out exists only as its defaults.
func (g *Gateway) has(id ID) bool {
	r := g.Get(id)
	return r != nil && r.Info().Source != nil
}

// ResourcesIn yields the resources of a spec that has not been checked.
func ResourcesIn(src *pb.Spec) iter.Seq2[ID, proto.Message] {
	return func(yield func(ID, proto.Message) bool) {
		for kind := range kindCount {
			for _, message := range kind.messagesIn(src) {
				if !yield(IDOf(kind, message), message) {
					return
				}
			}
		}
	}
}

// idsIn yields the resources that an update deletes.
func idsIn(names *pb.ResourceNames) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for kind := range kindCount {
			for _, name := range kind.namesIn(names) {
				if !yield(ID{kind, nameOf(name).Key()}) {
					return
				}
			}
		}
	}
}
