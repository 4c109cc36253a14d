package spec

import (
	"net/netip"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The names of the spec's lists, as they appear in paths.
const (
	networksList     = "networks"
	reservationsList = "reservations"
	forwardsList     = "forwards"
	staticNATsList   = "static_nats"
	rulesList        = "firewall_rules"
)

// Parse checks a spec and fills in its defaults. The error is Violations, and
// holds everything that is wrong. The Gateway keeps src, which Parse does not
// change, and nor may the caller afterwards.
func Parse(src *pb.Spec) (*Gateway, error) {
	return new(parser).parse(src)
}

// parser builds a Gateway, and goes on past every violation. A bad value leaves
// its field zero, and a check that needs a zero field is skipped, so that one
// mistake is reported once.
type parser struct {
	Violations
	g *Gateway

	rosters
	forwards, staticNATs, rules roster

	links map[LinkSelector]place

	// subnetUnknown is set once a subnet is refused: any address might be in it.
	subnetUnknown bool

	// For an update: the gateway that it changes, and what it deletes from that.
	before  *Gateway
	deleted map[resourceKey]Name
}

func (p *parser) parse(src *pb.Spec) (*Gateway, error) {
	size, over := checkLimits(src)
	if over != nil {
		return nil, over
	}
	p.Violations = append(p.Violations, UnknownFields(src)...)
	p.g = &Gateway{Source: src}
	p.links = map[LinkSelector]place{}

	// Each step refers only to those before it.
	p.uplinkLink(src.GetUplink())
	p.networkList(src.GetNetworks())
	p.uplinkAddresses(src.GetUplink().GetAddresses())
	p.networkNATs(src.GetNetworks())
	p.reservationList(src.GetReservations())
	p.forwardList(src.GetForwards())
	p.staticNATList(src.GetStaticNats())
	p.ruleList(src.GetFirewallRules())
	p.firewall(src.GetFirewall())
	p.timeouts(src.GetNat().GetTimeouts())
	p.upstreams(src.GetDns().GetUpstreams())

	if len(p.Violations) > 0 {
		return nil, p.Violations
	}
	p.g.digest = digest{new(p.rosters), make([]forwardDigest, len(p.g.Forwards)), size}
	for i, f := range p.g.Forwards {
		p.g.digest.forwards[i] = digestOf(f)
	}
	return p.g, nil
}

// read parses text, or records why it cannot and returns the zero value.
func read[T any](p *parser, at place, text string, parse func(string) (T, error)) (T, bool) {
	value, err := parse(text)
	if err != nil {
		p.Violations = append(p.Violations, Violation{Reason: BadValue, Path: at.String(), Value: clip(text), Message: err.Error()})
	}
	return value, err == nil
}

// require is read for a field that has no default.
func require[T any](p *parser, at place, text string, parse func(string) (T, error)) (T, bool) {
	if !given(text) {
		p.refuse(at, "is required")
		var zero T
		return zero, false
	}
	return read(p, at, text, parse)
}

// readAll reads a repeated field, and leaves out the bad elements.
func readAll[T any](p *parser, at place, texts []string, parse func(string) (T, error)) []T {
	var values []T
	for i, text := range texts {
		if value, ok := read(p, at.item(i), text, parse); ok {
			values = append(values, value)
		}
	}
	return values
}

// exactlyOne reports whether just one of two alternative fields is given.
func (p *parser) exactlyOne(at place, field, text, otherField, otherText string) bool {
	switch {
	case given(text) && given(otherText):
		p.conflict(at.dot(otherField), otherText, "cannot be given together with", at.dot(field))
	case !given(text) && !given(otherText):
		p.refuse(at, "needs %s or %s", field, otherField)
	default:
		return true
	}
	return false
}

// orTrue is the value of a boolean that defaults to true.
func orTrue(b *bool) bool { return b == nil || *b }

// roster holds the names of one list, by index.
type roster struct {
	list   string
	usable []Name // empty where the name is bad or taken
	byKey  map[Name]int
}

func newRoster(list string, size int) roster {
	return roster{list, make([]Name, 0, size), make(map[Name]int, size)}
}

func (r *roster) place(i int) place { return place{list: r.list, index: i, name: r.usable[i]} }

// enrol checks the name of the list's next resource, and returns its place.
func (p *parser) enrol(r *roster, text string) place {
	at := place{list: r.list, index: len(r.usable)}
	name, ok := require(p, at.dot("name"), text, parseName)
	// Even a bad name is entered, so that references to it are not reported too.
	key := nameOf(text).Key()
	if first, taken := r.byKey[key]; !taken {
		r.byKey[key], at.name = at.index, name
	} else if ok {
		p.conflict(at.dot("name"), text, "repeats", r.place(first).dot("name"))
	}
	r.usable = append(r.usable, at.name)
	return at
}

// resolve returns the index of the resource that text names.
func (p *parser) resolve(r *roster, at place, text string) (int, bool) {
	name := nameOf(text)
	i, ok := r.byKey[name.Key()]
	if !ok && !p.wasDeleted(r.list, name, at) {
		p.add(MissingReference, at, text, "", "is not among the "+r.list)
	}
	return i, ok
}

// wasDeleted reports whether this update deletes the named resource, and if so
// records that user still needs it.
func (p *parser) wasDeleted(list string, name Name, user place) bool {
	name, ok := p.deleted[resourceKey{list, name.Key()}]
	if ok {
		p.add(InUse, place{list: list, name: name}, string(name), user.String(), "cannot be deleted: it is used by "+user.String())
	}
	return ok
}

// networkAround returns the network that a private address has to be in, or nil.
func (p *parser) networkAround(at place, text string, addr netip.Addr) *Network {
	if n := p.g.NetworkOf(addr); n != nil || p.subnetUnknown {
		return n
	}
	if p.before != nil {
		if n := p.before.NetworkOf(addr); n != nil && p.wasDeleted(networksList, n.Name, at) {
			return nil
		}
	}
	p.badValue(at, text, "is outside every network")
	return nil
}
