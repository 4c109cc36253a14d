package pair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"text/template"
	"time"
)

const (
	restartPause = 250 * time.Millisecond
	// stopTime is how long a program may take to end.
	stopTime = 2 * time.Second
	// failureMemory is how long the status tells of a program that has been started again.
	failureMemory = time.Minute

	// here stands for the member's directory in a configuration, where a real path would need quoting, or be too long for a socket.
	here = "/proc/self/cwd"
)

// program is an external program that the member runs.
type program uint8

const (
	keepalived program = iota
	conntrackd
	watchdog
	hook
	programCount
)

func (p program) String() string {
	return [...]string{"keepalived", "conntrackd", "the shell that watches the agent", "the program of --on-role"}[p]
}

// failure is the last time that a program failed, and why.
type failure struct {
	message string
	at      time.Time
}

var errNewPaths = errors.New("the paths have changed")

// supervise calls run again whenever it returns, with the paths as they are then.
func (m *Member) supervise(ctx context.Context, p program, run func(context.Context, []path) error) {
	for wait := restartPause; ; wait = min(2*wait, stopTime) {
		began := time.Now()
		paths, err := findPaths(m.Peers)
		if err == nil {
			running, stop := context.WithCancelCause(ctx)
			go watchPaths(running, m.Peers, paths, func() { stop(errNewPaths) })
			err = run(running, paths)
			stop(nil)
			if errors.Is(context.Cause(running), errNewPaths) {
				continue
			}
		}
		if ctx.Err() != nil {
			return
		}
		m.noteFailure(p, err)
		if time.Since(began) > stopTime {
			wait = restartPause
		}
		pause(ctx, wait)
	}
}

func (m *Member) noteFailure(p program, err error) {
	m.update(func(s *situation) { s.failures[p] = failure{err.Error(), s.time} })
}

// execute runs a program in the member's directory until it ends, or ctx does. An error has the last that it printed.
func (m *Member) execute(ctx context.Context, name string, args ...string) error {
	return m.executeInto(ctx, io.Discard, name, args...)
}

// executeInto is execute for a program whose output is needed.
func (m *Member) executeInto(ctx context.Context, all io.Writer, name string, args ...string) error {
	// The kernel sends Pdeathsig when the thread ends that has started the program.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var output lastLines
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Args[0] = cmd.Path // a keepalived that is unpacked, not installed, finds its build options by this
	cmd.Dir = m.Dir
	cmd.Env = append(cmd.Environ(), "NOTIFY_SOCKET=") // both programs would speak to systemd in the agent's name
	cmd.Stdout = io.MultiWriter(all, &output)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true} // so a Ctrl-C is the agent's alone
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = stopTime
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, output.String())
	}
	return nil
}

// serve is execute for a program that should never end.
func (m *Member) serve(ctx context.Context, name string, args ...string) error {
	var output lastLines
	if err := m.executeInto(ctx, &output, name, args...); err != nil {
		return err
	}
	return fmt.Errorf("it has ended: %s", output.String()) // keepalived exits with 0 even when it refuses to start
}

// lastLines keeps the end of what is written to it.
type lastLines struct {
	mu   sync.Mutex
	text []byte
}

func (l *lastLines) Write(more []byte) (int, error) {
	const kept = 300
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, more...)
	l.text = l.text[max(0, len(l.text)-kept):]
	return len(more), nil
}

func (l *lastLines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(strings.Fields(strings.ToValidUTF8(string(l.text), "")), " ")
}

func (m *Member) file(name string) string { return filepath.Join(m.Dir, name) }

// configure writes a program's configuration from its template.
func (m *Member) configure(name, text string, data any) error {
	var filled strings.Builder
	parsed := template.Must(template.New(name).Funcs(template.FuncMap{"here": func() string { return here }}).Parse(text))
	if err := parsed.Execute(&filled, data); err != nil {
		return err
	}
	return m.writeFile(name, filled.String())
}

// writeFile replaces a file in a single step: keepalived takes an empty file for a zero.
func (m *Member) writeFile(name, content string) error {
	draft := m.file(name + ".new")
	if err := os.WriteFile(draft, []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, m.file(name))
}

// removeFiles clears what a program that was killed has left.
func (m *Member) removeFiles(names ...string) {
	for _, name := range names {
		_ = os.Remove(m.file(name)) // there may be none
	}
}
