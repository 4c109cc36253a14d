package machine

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var randomSteps = flag.Int("steps", 150, "the least number of steps in a random history")

// The agent works out only what a write changes. Whatever it has been through, it must
// end up where an agent does that starts on an empty machine and gets the whole spec at once.
func TestRandomUpdatesEndWhereAFreshAgentDoes(t *testing.T) {
	t.Parallel()
	h := newHistory(t)
	step := 0
	for ; step < *randomSteps || len(h.unseen) > 0; step++ {
		if step > *randomSteps+500 {
			t.Fatalf("the history never included %q", slices.Sorted(maps.Keys(h.unseen)))
		}
		switch n := h.random.IntN(40); {
		case n < 1 || n < 6 && !isEntangled(h.spec): // random updates wear a spec down
			h.update(updateTo(h.spec, h.drawSpec()))
		case n < 25:
			h.updateAtRandom()
		case n < 31:
			h.update(drawRipple(h.random, h.spec))
		case n < 32:
			h.reorder()
		case n < 37:
			h.changeMachine()
		default:
			h.restart()
		}
		if t.Failed() {
			t.Fatalf("at step %d, after %s\nthe spec: %v", step, h.lastAction, h.spec)
		}
	}
	h.restart()
	t.Logf("in %d steps, %d writes were stored and %d refused", step, h.generation, h.refusals)
}

// history takes one gateway through random changes.
type history struct {
	t      *testing.T
	random *rand.Rand

	gw    *changingGateway
	fresh *changingGateway // replaced after every change, and then given the whole spec

	// What gw must hold.
	spec       *pb.Spec
	generation uint64
	storeID    string
	extras     machineExtras

	unseen     map[string]bool // what has yet to happen, for the test to mean anything
	refusals   int
	lastAction string
}

func newHistory(t *testing.T) *history {
	h := &history{t: t, random: Seeded(t), gw: newChangingGateway(t), fresh: newChangingGateway(t), unseen: map[string]bool{}}
	for _, drawer := range resourceDrawers {
		for _, action := range []pb.ChangeAction{
			pb.ChangeAction_CHANGE_ACTION_CREATE, pb.ChangeAction_CHANGE_ACTION_UPDATE, pb.ChangeAction_CHANGE_ACTION_DELETE,
		} {
			h.unseen[fmt.Sprint(action, " ", drawer.list)] = true
		}
	}
	for _, setting := range []string{"uplink", "firewall", "dns", "nat", "flow_log"} {
		h.unseen["CHANGE_ACTION_UPDATE "+setting] = true
	}
	for _, event := range []string{"BAD_VALUE", "CONFLICT", "MISSING_REFERENCE", "IN_USE", "reorder", "restart"} {
		h.unseen[event] = true
	}

	// What is easiest to miss: a resource that nobody wrote, but that follows something else.
	for _, cause := range []string{"an address", "a link", "uplink", "reservations"} {
		h.unseen["forwards follow "+cause] = true
		h.unseen["static_nats follow "+cause] = true
	}

	h.gw.Start()
	h.storeID = h.gw.Spec().GetStoreId()
	h.apply(h.drawSpec())
	return h
}

// drawSpec draws until many things in the spec depend on others.
func (h *history) drawSpec() *pb.Spec {
	spec := DrawSpec(h.random).Spec
	for !isEntangled(spec) || len(spec.GetStaticNats()) < 2 {
		spec = DrawSpec(h.random).Spec
	}
	for _, n := range spec.GetNetworks() {
		keepPinsApart(n)
	}
	for _, f := range spec.GetForwards() {
		if f.GetPublicIp() == "203.0.113.10" {
			f.PublicIp = comingAddress
		}
	}
	spec.GetStaticNats()[h.random.IntN(2)].PublicIp = comingAddress
	return spec
}

// isEntangled reports whether a forward and a static NAT name reservations, and a network is on the link that comes and goes.
func isEntangled(spec *pb.Spec) bool {
	return slices.ContainsFunc(spec.GetForwards(), func(f *pb.Forward) bool { return f.GetReservation() != "" }) &&
		slices.ContainsFunc(spec.GetStaticNats(), func(s *pb.StaticNat) bool { return s.GetReservation() != "" }) &&
		slices.ContainsFunc(spec.GetNetworks(), func(n *pb.Network) bool { return n.GetInterface() == "lan2" })
}

func (h *history) updateAtRandom() {
	request := drawUpdate(h.random, h.spec)
	if h.random.IntN(8) == 0 {
		// A dry run must leave nothing behind in the agent's indexes.
		_, _ = h.gw.API.Update(Patiently(h.t), &pb.UpdateRequest{Upsert: request.GetUpsert(), Delete: request.GetDelete(), ValidateOnly: true})
		h.holdsTheSpec()
		request = drawUpdate(h.random, h.spec)
	}
	for range 3 {
		violations := h.update(request)
		mended := withoutObstacles(request, violations)
		if proto.Equal(mended, request) || h.t.Failed() || h.random.IntN(4) == 0 {
			return
		}
		request = mended
	}
}

// update sends a request, which must be judged as an Apply of its result is. It returns the violations of a refusal.
func (h *history) update(request *pb.UpdateRequest) []*pb.Violation {
	h.lastAction = fmt.Sprint("the update ", request)
	next := updated(h.spec, request)
	if pinMayMeetAStaticNAT(next) {
		return nil
	}
	// The fresh agent has the pins written out. Cleared, they stay as its own.
	h.fresh.ApplySpec(h.spec)
	want, wantErr := h.fresh.API.Apply(Patiently(h.t), &pb.ApplyRequest{Spec: next, ValidateOnly: true})
	transactions := h.gw.RulesetGeneration()
	before := h.gw.Status()

	response, err := h.gw.API.Update(Patiently(h.t), request)
	if status.Code(err) != status.Code(wantErr) {
		h.t.Errorf("Update returned %v, but an Apply of its result returned %v", err, wantErr)
		return nil
	}
	if err != nil {
		h.refusals++
		Equal(h.t, "whether the error is a refusal", status.Code(err) == codes.InvalidArgument || status.Code(err) == codes.FailedPrecondition, true)
		Equal(h.t, "the kernel's count of transactions after a refusal", h.gw.RulesetGeneration(), transactions)
		Equal(h.t, "the status after a refusal", lasting(h.gw.Status()), lasting(before))
		h.holdsTheSpec()
		for _, v := range violationsIn(err) {
			delete(h.unseen, v.GetReason())
		}
		return violationsIn(err)
	}

	h.stored(next)
	Equal(h.t, "the generation in the response", response.GetGeneration(), h.generation)
	Equal(h.t, "the changes", response.GetChanges(), want.GetChanges())
	h.reportsItsChanges(response)
	if changes := response.GetChanges(); len(changes) == 1 {
		kind, _, _ := strings.Cut(changes[0].GetPath(), "[")
		h.noteFollowers(kind, before)
	}
	h.matchesAFreshAgent()
	return nil
}

// pinMayMeetAStaticNAT finds a valid spec that might not be once its pins are written out,
// because a pinned host would then have two static NATs. No reservation is drawn on .31.
func pinMayMeetAStaticNAT(spec *pb.Spec) bool {
	onAPin := func(s *pb.StaticNat) bool {
		return slices.ContainsFunc(spec.GetReservations(), func(r *pb.Reservation) bool { return r.GetIp() == "" && hasName(s.GetReservation())(r) })
	}
	onAReservable := func(s *pb.StaticNat) bool {
		return s.GetPrivateIp() != "" && !strings.HasSuffix(s.GetPrivateIp(), ".31")
	}
	return slices.ContainsFunc(spec.GetStaticNats(), onAPin) && slices.ContainsFunc(spec.GetStaticNats(), onAReservable)
}

func violationsIn(err error) []*pb.Violation {
	for _, detail := range status.Convert(err).Details() {
		if all, ok := detail.(*pb.Violations); ok {
			return all.GetViolations()
		}
	}
	return nil
}

// reportsItsChanges holds the short status in a response to the whole one.
func (h *history) reportsItsChanges(response *pb.UpdateResponse) {
	short, whole := lasting(response.GetStatus()), lasting(h.gw.Status())
	for _, n := range whole.GetNetworks() {
		n.Draining = nil // a response has none of the kernel's counts
	}
	Equal(h.t, "converged, in the response", short.GetConverged(), whole.GetConverged())
	for _, change := range response.GetChanges() {
		kind, _, _ := strings.Cut(change.GetPath(), "[")
		delete(h.unseen, fmt.Sprint(change.GetAction(), " ", kind))

		if match := resourcePath.FindStringSubmatch(change.GetPath()); match != nil {
			Equal(h.t, change.GetPath()+" in the response", find(short, kind, match[2]), find(whole, kind, match[2]))
		}
	}
}

// noteFollowers notes the lists whose status has changed, and why.
func (h *history) noteFollowers(cause string, before *pb.Status) {
	after := h.gw.Status()
	for _, list := range []string{"forwards", "static_nats"} {
		if !slices.EqualFunc(resourcesOf(before, list), resourcesOf(after, list), func(a, b resource) bool { return proto.Equal(a, b) }) {
			delete(h.unseen, list+" follow "+cause)
		}
	}
}

func (h *history) apply(next *pb.Spec) *pb.ApplyResponse {
	h.lastAction = "an Apply"
	response := h.gw.ApplySpec(next)
	h.stored(next)
	h.matchesAFreshAgent()
	return response
}

// stored notes that the gateway has accepted a spec.
func (h *history) stored(next *pb.Spec) {
	if !proto.Equal(next, h.spec) {
		h.generation++
	}
	h.spec = next
	h.holdsTheSpec()
}

func (h *history) holdsTheSpec() {
	Equal(h.t, "the stored spec", h.gw.Spec(), &pb.GetSpecResponse{Spec: h.spec, Generation: h.generation, StoreId: h.storeID})
}

// reorder applies the same resources in another order, which the spec and the status keep.
func (h *history) reorder() {
	delete(h.unseen, "reorder")
	next := proto.CloneOf(h.spec)
	for _, drawer := range resourceDrawers {
		if h.random.IntN(2) == 0 {
			setResources(next, drawer.list, Shuffled(&SpecDraw{Rand: h.random}, resourcesOf(next, drawer.list)...))
		}
	}
	Equal(h.t, "the number of changes in a reordering", len(h.apply(next).GetChanges()), 0)
}

// changeMachine brings or takes away a link or an address that resources may be waiting for.
func (h *history) changeMachine() {
	before := h.gw.Status()
	cause := "an address"
	if h.random.IntN(2) == 0 {
		cause = "a link"
		h.extras.link = !h.extras.link
	} else {
		h.extras.address = !h.extras.address
	}
	h.lastAction = fmt.Sprintf("the machine changed to %+v", h.extras)
	h.gw.setExtras(h.extras)

	h.startAFreshAgent()
	EventuallyEqual(h.t, "the status, against a fresh agent's", func() (got, want *pb.Status) {
		return lasting(h.gw.Status()), lasting(h.fresh.Status())
	})
	EventuallyEqual(h.t, "the kernel, against a fresh agent's", func() (got, want []string) {
		return kernelAndRoutes(h.gw.Gateway), kernelAndRoutes(h.fresh.Gateway)
	})
	h.noteFollowers(cause, before)
}

// restart shows that the store holds all that the agent had in memory, the pins included.
func (h *history) restart() {
	delete(h.unseen, "restart")
	h.lastAction = "a restart"
	before := h.gw.Status()
	transactions := h.gw.RulesetGeneration()
	if h.random.IntN(2) == 0 {
		h.gw.Stop()
	} else {
		h.gw.Agent.Kill()
	}
	h.gw.Start()

	h.holdsTheSpec()
	Equal(h.t, "the status after a restart", lasting(h.gw.Status()), lasting(before))
	Equal(h.t, "the kernel's count of transactions after a restart", h.gw.RulesetGeneration(), transactions)
	Equal(h.t, "the drift reported", h.gw.Status().GetActivity().GetLastDrift(), "")
}

// matchesAFreshAgent does not wait, for a write is in force when it returns. Only advice may follow later.
func (h *history) matchesAFreshAgent() {
	status := h.gw.Status()
	kernel := kernelAndRoutes(h.gw.Gateway)
	h.startAFreshAgent()
	Equal(h.t, "the generation of the status", status.GetGeneration(), h.generation)
	Equal(h.t, "the drift reported", status.GetActivity().GetLastDrift(), "")
	Equal(h.t, "the status, against a fresh agent's", lasting(status), lasting(h.fresh.Status()))
	Equal(h.t, "the kernel, against a fresh agent's", kernel, kernelAndRoutes(h.fresh.Gateway))
	if !h.t.Failed() {
		EventuallyEqual(h.t, "the warnings, against a fresh agent's", func() (got, want []*pb.Warning) {
			return lastingWarnings(h.gw.Status()), lastingWarnings(h.fresh.Status())
		})
	}
}

// lastingWarnings leaves out the one that is meant to depend on history.
func lastingWarnings(s *pb.Status) []*pb.Warning {
	return slices.DeleteFunc(s.GetWarnings(), func(w *pb.Warning) bool { return w.GetReason() == "RULE_NAMES_ADDRESS" })
}

func (h *history) startAFreshAgent() {
	h.fresh.replace(h.extras)
	_, err := h.fresh.API.Apply(Patiently(h.t), &pb.ApplyRequest{Spec: h.specWithPins()})
	if err != nil {
		h.t.Fatalf("after %s\na fresh agent refuses the spec: %v\n%v", h.lastAction, err, h.specWithPins())
	}
}

// specWithPins writes out the addresses that the gateway chose, because those are meant to depend on history.
func (h *history) specWithPins() *pb.Spec {
	spec := proto.CloneOf(h.spec)
	for i, chosen := range h.gw.Status().GetReservations() {
		r := spec.GetReservations()[i]
		if r.GetIp() == "" {
			r.Ip = chosen.GetEffectiveIp()
		}
		if r.GetIpv6() == "" {
			r.Ipv6 = chosen.GetEffectiveIpv6()
		}
	}
	return spec
}

// lasting is the part of a status that follows from the spec and the machine alone, less the warnings.
func lasting(s *pb.Status) *pb.Status {
	s = proto.CloneOf(s)
	s.Generation = 0
	s.StoreId = ""
	s.Activity = nil
	s.Drops = nil
	s.Conntrack = nil
	s.FlowLog = nil
	s.Warnings = nil
	slices.Sort(s.GetUplink().GetAddresses()) // the kernel lists them by age
	return s
}

// machineExtras are the parts of the gateway's machine that come and go.
type machineExtras struct {
	link    bool // lan2
	address bool // comingAddress
}

// changingGateway has the links lan0 and lan1, and at times the extras.
type changingGateway struct {
	*Gateway
	lan1, lan2 *lab.Switch
	extras     machineExtras
}

func newChangingGateway(t *testing.T) *changingGateway {
	gw := &changingGateway{Gateway: NewLab(t)}
	gw.lan1 = gw.AddLink("lan1", LateMAC)
	lan2, err := gw.Lab.AddSwitch()
	Check(t, err)
	gw.lan2 = lan2
	return gw
}

func (gw *changingGateway) setExtras(extras machineExtras) {
	if extras.link && !gw.extras.link {
		Check(gw.T, gw.lan2.Plug(gw.Lab.Gateway, "lan2", MAC("02:77:ff:00:00:03")))
	}
	if !extras.link && gw.extras.link {
		Check(gw.T, gw.Lab.Gateway.DeleteLink("lan2"))
	}
	if extras.address && !gw.extras.address {
		Check(gw.T, gw.Lab.Gateway.AddAddress("wan0", netip.PrefixFrom(IP(comingAddress), 24)))
	}
	if !extras.address && gw.extras.address {
		gw.Run("ip", "address", "delete", comingAddress+"/24", "dev", "wan0")
	}
	gw.extras = extras
}

// replace starts an agent with no spec on a new machine.
func (gw *changingGateway) replace(extras machineExtras) {
	if gw.Agent != nil {
		gw.Agent.HideOutput()
		gw.ReplaceMachine()
		gw.extras = machineExtras{}
		Check(gw.T, gw.lan1.Plug(gw.Lab.Gateway, "lan1", MAC(LateMAC)))
	}
	gw.setExtras(extras)
	gw.Start()
}

// A link gets its carrier in its own time, and a route's source is the oldest address of its subnet.
var routeHistory = regexp.MustCompile(` linkdown| src \S+`)

// kernelAndRoutes adds the routes, but for those that the kernel gives any link that is up.
func kernelAndRoutes(gw *Gateway) []string {
	state := gw.KernelState()
	for line := range strings.Lines(gw.Run("ip", "route", "show", "table", "all")) {
		if !strings.Contains(line, "table local") && !strings.HasPrefix(line, "fe80::/64") {
			state = append(state, "route "+strings.TrimSpace(routeHistory.ReplaceAllString(line, "")))
		}
	}
	slices.Sort(state)
	return state
}
