// Package integration tests the built gwagent with real packets and real DHCP
// clients. Each test has a lab of its own:
//
//	gw.outside                     gw                         gw.host(...)
//	203.0.113.1/24 ──[ WAN ]── wan0    lan0 ──[ LAN ]──┬── A  02:77:00:00:00:0a
//	198.51.100.7  (peer)       203.0.113.10/24         ├── B  02:77:00:00:00:0b
//	198.51.100.53 (resolver)   10.77.0.1/24            └── C  02:77:00:00:00:0c
//	                           pool .100-.199
//
// The harness_*_test.go files hold the vocabulary that the tests are written in.
package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// TestMain builds gwagent and the example, then runs the tests again as root, in
// namespaces from which they can neither reach the machine's network nor leave a process.
func TestMain(m *testing.M) {
	if os.Getenv("GWAGENT_TEST_SANDBOX") != "" {
		os.Exit(m.Run())
	}
	if err := runInSandbox(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInSandbox() error {
	fetch := exec.Command("../scripts/fetch-test-programs")
	fetch.Stderr = os.Stderr
	programs, err := fetch.Output()
	if err != nil {
		return fmt.Errorf("fetch the test programs: %w", err)
	}

	dir, err := os.MkdirTemp("", "gwagent-test")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := runAttached("go", "build", fmt.Sprint("-race=", raceEnabled()), "-o", dir, "../cmd/gwagent", "../examples/controlplane"); err != nil {
		return fmt.Errorf("build gwagent: %w", err)
	}

	var sudo []string
	if os.Geteuid() != 0 {
		sudo = []string{"sudo", "--prompt=The integration tests need root for their namespaces. Password for %p: "}
	}
	err = runAttached(slices.Concat(
		sudo,
		[]string{"unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"},
		[]string{"sh", "testdata/sandbox.sh", strings.TrimSpace(string(programs)), dir},
		// Tests mostly wait for DHCP timers, so more run at once than there are cores.
		[]string{os.Args[0], "-test.parallel=16"}, os.Args[1:],
	)...)
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("the integration tests need root, or sudo: %w", err)
	}
	return err
}

// runAttached runs a command that shares our output and dies with us.
func runAttached(args ...string) error {
	runtime.LockOSThread() // Pdeathsig watches the thread, not the process
	defer runtime.UnlockOSThread()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
