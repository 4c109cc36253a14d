package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
)

// Nobody is the ordinary user as whom the agent runs.
var Nobody = &syscall.Credential{Uid: 65534, Gid: 65534}

// Process is a program that a test started. It is killed when the test ends.
type Process struct {
	T       testing.TB
	Cmd     *exec.Cmd
	logFile string
	done    chan struct{}
	hidden  bool
}

// Spawn starts cmd in a namespace. A race report or a panic from it fails the
// test, and a test that fails shows its output.
func Spawn(t testing.TB, in *lab.Namespace, cmd *exec.Cmd) *Process {
	t.Helper()
	return spawnBy(t, cmd, func() error { return in.Start(cmd) })
}

func spawnBy(t testing.TB, cmd *exec.Cmd, start func() error) *Process {
	t.Helper()
	p := &Process{T: t, Cmd: cmd, logFile: filepath.Join(t.TempDir(), "log"), done: make(chan struct{})}
	log, err := os.Create(p.logFile)
	Check(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.Stderr = log
	Check(t, start())
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended
		close(p.done)
	}()

	t.Cleanup(func() {
		p.Kill()
		output := p.Output()
		for _, crash := range []string{"WARNING: DATA RACE", "panic: ", "fatal error: "} {
			if strings.Contains(output, crash) {
				t.Fatalf("%s reported %q:\n%s", cmd, crash, output)
			}
		}
		if t.Failed() && !p.hidden {
			t.Logf("$ %s\n%s", strings.Join(cmd.Args, " "), LastLines(output, 80))
		}
	})
	return p
}

// Output is all that the process has printed so far, on either stream.
func (p *Process) Output() string {
	b, err := os.ReadFile(p.logFile)
	Check(p.T, err)
	return string(b)
}

// HideOutput keeps the process out of a failed test's report, where it would only be noise.
func (p *Process) HideOutput() { p.hidden = true }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Kill ends the process as a crash would, and waits until it has gone.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // it may have ended already
	<-p.done
}

// Child returns the id of a program that the process runs, or 0.
func (p *Process) Child(program string) int {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.Cmd.Process.Pid))
	for _, list := range lists {
		ids, _ := os.ReadFile(list) // the thread may have ended
		for id := range strings.FieldsSeq(string(ids)) {
			name, _ := os.ReadFile("/proc/" + id + "/comm")
			if pid, _ := strconv.Atoi(id); string(name) == program+"\n" {
				return pid
			}
		}
	}
	return 0
}

// KillChild kills that program, once it runs.
func (p *Process) KillChild(program string) {
	p.T.Helper()
	Eventually(p.T, program+" is killed", func() bool {
		pid := p.Child(program)
		return pid != 0 && syscall.Kill(pid, syscall.SIGKILL) == nil
	})
}

// Freeze stops the process until thaw is called.
func (p *Process) Freeze() (thaw func()) {
	Check(p.T, p.Cmd.Process.Signal(syscall.SIGSTOP))
	return func() { Check(p.T, p.Cmd.Process.Signal(syscall.SIGCONT)) }
}

// Exits waits for the process to end with the given code, and returns its output.
func (p *Process) Exits(code int) string {
	p.T.Helper()
	select {
	case <-p.done:
	case <-Patiently(p.T).Done():
		p.T.Fatalf("gave up waiting for %s", p.Cmd)
	}
	if p.Cmd.ProcessState.ExitCode() != code {
		p.T.Fatalf("%s: %s, want exit status %d", p.Cmd, p.Cmd.ProcessState, code)
	}
	return p.Output()
}

// run runs a program that must succeed, and returns its output.
func run(t testing.TB, in *lab.Namespace, program string, args ...string) string {
	t.Helper()
	p := Spawn(t, in, exec.Command(program, args...))
	output := p.Exits(0)
	p.HideOutput()
	return output
}

func runIP(t testing.TB, in *lab.Namespace, commands string) {
	t.Helper()
	batch := filepath.Join(t.TempDir(), "commands")
	Check(t, os.WriteFile(batch, []byte(commands+"\n"), 0o600))
	run(t, in, "ip", "-batch", batch)
}

// LastLines returns the end of a text. The empty line after a final newline counts as one.
func LastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

// Prints waits until the process has printed some text.
func (p *Process) Prints(text string) {
	p.T.Helper()
	Eventually(p.T, "it prints "+text, func() bool { return strings.Contains(p.Output(), text) })
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// PeakMiB is the most memory that the process has had resident.
func (p *Process) PeakMiB() float64 {
	p.T.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
	Check(p.T, err)
	kiB, err := strconv.ParseFloat(string(peakMemory.FindSubmatch(status)[1]), 64)
	Check(p.T, err)
	return kiB / 1024
}
