package harness

import (
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Disk stands between an agent and its disk. A seccomp filter stops each of the
// agent's fsync and fdatasync calls in the kernel until this process lets it go on.
type Disk struct {
	gw     *Gateway
	onSync atomic.Pointer[func()]
}

// StartWithFaultyDisk is Start for a test that makes the agent's disk fail. Each call by which the agent writes, extends,
// syncs or renames a file goes ahead only if fails returns false. A sync that fails has written its data all the same.
func (gw *Gateway) StartWithFaultyDisk(fails func() bool) {
	gw.T.Helper()
	calls := []uint32{unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
	gw.startIntercepted(calls, func(int) unix.Errno {
		if fails() {
			return unix.EIO
		}
		return 0
	})
}

// StartWithDisk is Start for a test that takes control of the agent's disk syncs.
func (gw *Gateway) StartWithDisk() *Disk {
	gw.T.Helper()
	d := &Disk{gw: gw}
	d.OnSync(func() {})
	gw.startIntercepted([]uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC}, func(int) unix.Errno {
		(*d.onSync.Load())()
		return 0
	})
	return d
}

// OnSync makes each sync from now on wait for a call of f, on a goroutine of its own.
func (d *Disk) OnSync(f func()) { d.onSync.Store(&f) }

// Stall holds up every sync from now on. The first result waits until one is held.
func (d *Disk) Stall() (awaitSync, resume func()) {
	var held atomic.Bool
	resumed := make(chan struct{})
	d.OnSync(func() {
		held.Store(true)
		select {
		case <-resumed:
		case <-d.gw.T.Context().Done():
		}
	})
	awaitSync = func() {
		d.gw.T.Helper()
		Eventually(d.gw.T, "the agent syncs a file", held.Load)
	}
	return awaitSync, func() { close(resumed) }
}

// MountStateDir makes the state directory a tmpfs, which a test can fill or make read-only. options are those of mount(8).
func (gw *Gateway) MountStateDir(options ...string) {
	gw.T.Helper()
	Check(gw.T, os.Mkdir(gw.StateDir, 0o700))
	Check(gw.T, unix.Mount("tmpfs", gw.StateDir, "tmpfs", 0, strings.Join(append(options, "mode=700", "uid=65534"), ",")))
	gw.T.Cleanup(func() { Check(gw.T, unix.Unmount(gw.StateDir, unix.MNT_DETACH)) })
}
