// Package flowlog writes JSON lines about flows. Whoever adds a line never waits: what
// the output cannot take is counted, and the count becomes a line once it can.
package flowlog

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxQueued is a few seconds of a busy gateway's lines.
	maxQueued = 1 << 15
	// linesPerWrite keeps one write near 64 KiB.
	linesPerWrite = 256
	// pause gathers lines, so that a busy log costs few writes.
	pause = 20 * time.Millisecond
	// retryAfter is how soon the counts are written again after a failure.
	retryAfter = time.Second
	// closeTimeout is how long a stop waits for an output that is stuck.
	closeTimeout = 2 * time.Second
)

// Gap is why events have no line.
type Gap string

// The gaps. Drops that the rate limit suppresses also make a gap, which is named after the cause of the drop.
const (
	NotRunning   Gap = "AGENT_DOWN"    // and so has no count
	KernelBuffer Gap = "KERNEL_BUFFER" // the agent did not keep up
	SlowOutput   Gap = "SLOW_OUTPUT"
	WriteFailed  Gap = "WRITE_FAILED"
)

// Health is the log's work so far.
type Health struct {
	Lines, Lost uint64
	Err         error // of the last write
}

// Log is a flow log. Any goroutine may use it.
type Log struct {
	out     io.WriteCloser
	changed func()
	wake    chan struct{}
	stop    chan struct{}
	stopped chan struct{}

	mu     sync.Mutex
	queue  []Line
	gaps   map[Gap]uint64 // that have yet to be written
	health Health

	isTorn bool // the output ends in half a line; only the writer uses it
}

// New starts a log. changed is called when writing begins to fail, or works again.
func New(out io.WriteCloser, changed func()) *Log {
	l := &Log{out: out, changed: changed, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}), gaps: map[Gap]uint64{}}
	go l.run()
	return l
}

// Add queues a line.
func (l *Log) Add(line Line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) < maxQueued {
		l.queue = append(l.queue, line)
	} else {
		l.lose(SlowOutput, 1)
	}
	l.signal()
}

// Lose counts events that should have had a line. Zero marks a gap of unknown size.
func (l *Log) Lose(gap Gap, count uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lose(gap, count)
	l.signal()
}

// LeaveOut counts the drops of one cause that the rate limit has suppressed. They do not count as lost.
func (l *Log) LeaveOut(cause string, count uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gaps[Gap(cause)] += count
	l.signal()
}

func (l *Log) lose(gap Gap, count uint64) {
	l.gaps[gap] += count
	l.health.Lost += count
}

func (l *Log) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Health returns the log's counts, and the error of its last write.
func (l *Log) Health() Health {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health
}

// Close writes what is queued, unless the output is stuck.
func (l *Log) Close() {
	close(l.stop)
	select {
	case <-l.stopped:
	case <-time.After(closeTimeout):
	}
}

func (l *Log) run() {
	defer close(l.stopped)
	defer l.out.Close()
	for {
		select {
		case <-l.wake:
		case <-l.stop:
			l.flush()
			return
		}
		l.flush()
		rest := pause
		if l.Health().Err != nil {
			rest = retryAfter
			l.signal()
		}
		select {
		case <-time.After(rest):
		case <-l.stop:
		}
	}
}

// flush writes the queue, and then the gaps, which came after it.
func (l *Log) flush() {
	l.mu.Lock()
	lines, gaps := l.queue, l.gaps
	l.queue = nil
	l.gaps = map[Gap]uint64{}
	l.mu.Unlock()

	for _, gap := range slices.Sorted(maps.Keys(gaps)) {
		lines = append(lines, Line{Time: time.Now().UTC(), Event: Lost, Cause: string(gap), Count: gaps[gap]})
	}
	for batch := range slices.Chunk(lines, linesPerWrite) {
		written, err := l.write(batch)
		l.record(batch, written, err)
	}
}

// write returns how many of the lines it has written whole.
func (l *Log) write(lines []Line) (written int, err error) {
	var text bytes.Buffer
	if l.isTorn {
		text.WriteByte('\n')
	}
	start := text.Len()
	encoder := json.NewEncoder(&text)
	for i := range lines {
		if err := encoder.Encode(&lines[i]); err != nil {
			return 0, err
		}
	}
	n, err := l.out.Write(text.Bytes())
	if n == 0 {
		return 0, err
	}
	l.isTorn = text.Bytes()[n-1] != '\n'
	return bytes.Count(text.Bytes()[start:n], []byte("\n")), err
}

func (l *Log) record(batch []Line, written int, err error) {
	l.mu.Lock()
	changed := (err == nil) != (l.health.Err == nil)
	l.health.Err = err
	l.health.Lines += uint64(written)
	for _, line := range batch[written:] {
		if line.Event == Lost {
			l.gaps[Gap(line.Cause)] += line.Count
		} else {
			l.lose(WriteFailed, 1)
		}
	}
	l.mu.Unlock()
	if changed {
		l.changed()
	}
}
