package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// rig is a queue in front of the agent's own validator, on a clock that passes only while all wait.
type rig struct {
	t       *testing.T
	queue   *queue
	gateway *spec.Gateway
	writes  int
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		g, err := spec.Parse(&pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/24"}}})
		if err != nil {
			t.Fatal(err)
		}
		r := &rig{t: t, gateway: g}
		r.queue = newQueue(r.update)
		go r.queue.run(t.Context())
		test(r)
	})
}

func (r *rig) update(_ context.Context, request *pb.UpdateRequest) (*pb.UpdateResponse, error) {
	r.writes++
	delta, err := r.gateway.UpdateAsAsked(request)
	if violations, isRefused := errors.AsType[spec.Violations](err); isRefused {
		return nil, &RefusedError{Reason: string(violations[0].Reason), Violations: violations.Proto().GetViolations()}
	}
	r.gateway = delta.New
	return &pb.UpdateResponse{}, nil
}

// write starts the changes so far apart, and returns for each "ok" or the path of its first violation.
func (r *rig) write(apart time.Duration, changes ...Change) string {
	results := make([]string, len(changes))
	var all sync.WaitGroup
	for i, change := range changes {
		all.Go(func() {
			_, err := r.queue.write(r.t.Context(), change)
			results[i] = "ok"
			if refused, isRefused := errors.AsType[*RefusedError](err); isRefused {
				results[i] = refused.Violations[0].GetPath()
			}
		})
		time.Sleep(apart)
		synctest.Wait()
	}
	all.Wait()
	return strings.Join(results, " ")
}

func (r *rig) forwards() string {
	var all []string
	for f := range r.gateway.Forwards().All() {
		all = append(all, fmt.Sprint(f.Name, ":", f.PublicPorts))
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func (r *rig) wants(what string, got, want any) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func targetOf(name, owner string) Target {
	return Target{ID: spec.ID{Kind: spec.KindForward, Key: spec.Name(name)}, Claim: spec.Claim{Owner: owner, UID: "1"}}
}

func forward(name string, port int) Change {
	return Change{Upserts: []Upsert{{targetOf(name, "prod"), &pb.Forward{Name: name, PublicPort: fmt.Sprint(port), PrivateIp: "10.0.0.9"}}}}
}

func TestConcurrentChangesShareAWrite(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wants("the results", r.write(linger/2, forward("a", 1), forward("b", 2), forward("c", 3)), "ok ok ok")
		r.wants("the writes", r.writes, 1)
	})
}

func TestHalfASwapWaitsForTheOther(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(0, forward("a", 1), forward("b", 2))
		r.wants("the results", r.write(stall*2/3, forward("a", 2), forward("unrelated", 3), forward("b", 1)), "ok ok ok")
		r.wants("the forwards", r.forwards(), "a:2 b:1 unrelated:3")
	})
}

func TestARefusalReachesOnlyTheChangeThatItIsAbout(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(0, forward("a", 1))
		foreign := forward("a", 5)
		foreign.Upserts[0].Claim.Owner = "test"
		r.wants("the results", r.write(0, forward("b", 2), forward("c", 1), foreign, forward("d", 4)), "ok forwards[c].public_port forwards[a] ok")
		r.wants("the forwards", r.forwards(), "a:1 b:2 d:4")
	})
}

func TestARefusalThatNamesNoResourceIsTracedToItsChange(t *testing.T) {
	withRig(t, func(r *rig) {
		huge := func(name string) Change {
			change := forward(name, 0)
			change.Upserts[0].Message.(*pb.Forward).PublicPort = "100-65535"
			return change
		}
		r.wants("the results", r.write(0, huge("a"), huge("b"), forward("c", 1)), "ok forwards ok")
	})
}

func TestARemovalNeverTakesWhatTheSameRunWrites(t *testing.T) {
	for _, apart := range []time.Duration{0, time.Second} {
		withRig(t, func(r *rig) {
			removal := Change{Removals: []Target{targetOf("a", "prod")}}
			removal.Removals[0].Adopts = true
			r.wants("the results", r.write(apart, forward("a", 1), removal), "ok ok")
			r.wants("the forwards", r.forwards(), "a:1")
		})
	}
}

func TestAChangeThatWasInterruptedIsNotSentLater(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(0, forward("a", 1))
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		_, err := r.queue.write(ctx, forward("late", 1))
		r.wants("whether it has timed out", errors.Is(err, context.DeadlineExceeded), true)
		r.write(0, forward("a", 2))
		r.wants("the forwards", r.forwards(), "a:2")
	})
}

func TestAChangeThatIsInterruptedOnItsWayStillSucceeds(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, cancel := context.WithCancel(r.t.Context())
		r.queue.update = func(ctx context.Context, request *pb.UpdateRequest) (*pb.UpdateResponse, error) {
			cancel()
			time.Sleep(time.Second)
			return r.update(ctx, request)
		}
		_, err := r.queue.write(ctx, forward("a", 1))
		r.wants("the error", err, nil)
	})
}
