package integration

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// numberAfter returns the first number that follows a pattern.
func numberAfter(t testing.TB, pattern, text string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern + `\s*(\d+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no number after %q in:\n%s", pattern, text)
	}
	number, err := strconv.ParseFloat(match[1], 64)
	check(t, err)
	return number
}

func (p *process) procNumber(file, key string) float64 {
	p.t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	check(p.t, err)
	return numberAfter(p.t, "(?m)^"+key+":", string(content))
}

func (p *process) residentMiB() float64 { return p.procNumber("status", "VmRSS") / 1024 }

// diskBytes leaves out the log, which is in memory.
func (p *process) diskBytes() float64 { return p.procNumber("io", "write_bytes") }

func (p *process) descriptors() float64 {
	p.t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.cmd.Process.Pid))
	check(p.t, err)
	return float64(len(entries))
}

// cpuTime reads the clock of clock_getcpuclockid(3), since /proc counts only whole ticks.
func (p *process) cpuTime() time.Duration {
	p.t.Helper()
	var used unix.Timespec
	check(p.t, unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|2), &used))
	return time.Duration(used.Nano())
}
