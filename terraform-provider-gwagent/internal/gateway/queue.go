package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Terraform writes each resource by itself, ten at a time, and in an order that suits only the references that it can see.
// The agent judges a write by its end state. So the queue joins concurrent changes into one Update, in which two forwards can
// swap ports. A change that is refused waits, and goes again with the next ones, which may bring what it lacks.
// No change returns before it is stored or given up, so each error reaches the resource that it is about.

const (
	// A batch goes once it has Terraform's default parallelism, or no change has joined it for so long.
	fullBatch = 10
	linger    = 200 * time.Millisecond
	// Refused changes are given up once no other has come for so long.
	stall = 10 * time.Second
	// A change that is interrupted waits so long for a reply that is on its way.
	lastChance = 3 * time.Second
)

type queue struct {
	update   func(context.Context, *pb.UpdateRequest) (*pb.UpdateResponse, error)
	arrivals chan *job
	upserted map[spec.ID]bool // by this run
}

type job struct {
	Change
	abandoned func() error
	done      chan result
}

type result struct {
	Outcome
	err error
}

func newQueue(update func(context.Context, *pb.UpdateRequest) (*pb.UpdateResponse, error)) *queue {
	return &queue{update: update, arrivals: make(chan *job), upserted: map[spec.ID]bool{}}
}

func (q *queue) write(ctx context.Context, change Change) (Outcome, error) {
	j := &job{Change: change, abandoned: ctx.Err, done: make(chan result, 1)}
	select {
	case q.arrivals <- j:
	case <-ctx.Done():
		return Outcome{}, ctx.Err()
	}
	select {
	case r := <-j.done:
		return r.Outcome, r.err
	case <-ctx.Done():
	}
	select { // a write that is stored has to reach the state
	case r := <-j.done:
		return r.Outcome, r.err
	case <-time.After(lastChance):
		return Outcome{}, fmt.Errorf("%w; the change may have been stored, so apply again", ctx.Err())
	}
}

func (q *queue) run(ctx context.Context) {
	var waiting []*job
	for {
		var stalled <-chan time.Time
		if len(waiting) > 0 {
			stalled = time.After(stall)
		}
		select {
		case j := <-q.arrivals:
			waiting = q.send(ctx, q.gather(append(waiting, j)))
		case <-stalled:
			for _, j := range waiting { // alone, since it may have been refused for another's fault
				j.Impatient = true
				q.send(ctx, []*job{j})
			}
			waiting = nil
		case <-ctx.Done():
			return
		}
	}
}

func (q *queue) gather(batch []*job) []*job {
	for {
		wait := linger
		if len(batch) >= fullBatch {
			wait = linger / 100 // only for the changes that are already waiting to join
		}
		select {
		case j := <-q.arrivals:
			batch = append(batch, j)
		case <-time.After(wait):
			return batch
		}
	}
}

// send stores as much of a batch as the agent takes, and returns the jobs that are to wait.
func (q *queue) send(ctx context.Context, batch []*job) (waiting []*job) {
	batch = slices.DeleteFunc(batch, func(j *job) bool { return j.abandoned() != nil })
	if len(batch) == 0 {
		return nil
	}
	response, err := q.update(ctx, q.requestFor(batch))
	refused, _ := errors.AsType[*RefusedError](err)
	switch {
	case err == nil:
		q.finish(batch, response)
		return nil
	case reasonOf(err) == string(problem.NotConfigured):
		return q.awaitFirstSpec(batch, err)
	case refused == nil || refused.Violations == nil:
		for _, j := range batch {
			j.done <- result{err: err}
		}
		return nil
	}

	blamed := blame(batch, refused.Violations)
	if len(blamed) == 0 {
		for _, j := range batch {
			waiting = append(waiting, q.send(ctx, []*job{j})...)
		}
		return waiting
	}
	var rest []*job
	for _, j := range batch {
		switch {
		case blamed[j] == nil:
			rest = append(rest, j)
		case j.Impatient || refused.Reason == string(problem.Claimed):
			j.done <- result{err: &RefusedError{Reason: refused.Reason, Message: refused.Message, Violations: blamed[j]}}
		default:
			waiting = append(waiting, j)
		}
	}
	return append(waiting, q.send(ctx, rest)...)
}

// awaitFirstSpec answers for a gateway that has no spec: a removal has nothing to do, and an upsert waits.
func (q *queue) awaitFirstSpec(batch []*job, refusal error) (waiting []*job) {
	for _, j := range batch {
		switch {
		case len(j.Upserts) == 0:
			j.done <- result{}
		case j.Impatient:
			j.done <- result{err: refusal}
		default:
			waiting = append(waiting, j)
		}
	}
	return waiting
}

func (q *queue) finish(batch []*job, response *pb.UpdateResponse) {
	outcomes := shareOut(batch, response)
	for _, j := range batch {
		for _, u := range j.Upserts {
			q.upserted[u.ID] = true
		}
		j.done <- result{Outcome: *outcomes[j]}
	}
}
