package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// self is the running gwagent, even if its file is hidden or replaced.
	self = "/proc/self/exe"
	// isolatedVariable marks the copy of the demo that runs inside the namespaces.
	isolatedVariable = "GWAGENT_DEMO_ISOLATED"
	// scratch is hidden under a tmpfs that only the demo sees.
	scratch = "/run"
)

// isolated reports whether this is the copy that runs inside the namespaces.
func isolated() bool {
	return os.Getenv(isolatedVariable) != "" && os.Getpid() == 1
}

// runIsolated runs the demo again as the first process of new namespaces. When
// that process ends, however it ends, the kernel removes all that it made.
func runIsolated(ctx context.Context, out io.Writer) error {
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	// The two paths lead to keepalived and conntrackd. Nothing else of the caller's may steer the agents.
	cmd.Env = []string{isolatedVariable + "=1", "PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	cmd.Stdout = out
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}

	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return forbidden(err)
	}
	if err := cmd.Wait(); err != nil {
		return errors.New("the demo did not finish")
	}
	return nil
}

// mountScratch gives the demo a directory of its own. It can be forbidden even
// now: Ubuntu lets anyone create a user namespace, but not mount anything in it.
func mountScratch() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return forbidden(err)
	}
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, "mode=0700"); err != nil {
		return forbidden(err)
	}
	return nil
}

func forbidden(err error) error {
	return fmt.Errorf("this machine does not let you create private namespaces (%w); run the demo with sudo", err)
}
