package integration

import (
	"os/exec"
	"syscall"
	"testing"
)

// demoAs runs the demo with no other program in reach, and checks its story
// and that the machine around it is as it was.
func demoAs(gw *gateway, user *syscall.Credential) {
	t := gw.t
	t.Helper()
	machine := func() string {
		return gw.run("ip", "-4", "address") + gw.run("nft", "list", "ruleset") + gw.run("findmnt")
	}
	before := machine()

	cmd := exec.Command("gwagent", "demo")
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	mentions(t, spawn(t, gw.lab.Gateway, cmd).exits(0),
		"leases 10.77.0.1", "sees it as 203.0.113.10", "answers at 10.77.0.1", "is refused",
		"leases 10.77.0.20", "answers at 10.77.0.20:22")
	equal(t, "the machine after the demo", machine(), before)
}

func TestTheDemoRunsAsRoot(t *testing.T) {
	demoAs(newGateway(t), nil)
}

func TestTheDemoRunsAsAnOrdinaryUser(t *testing.T) {
	gw := newGateway(t)
	unshare := exec.Command("unshare", "--map-root-user", "--mount", "true")
	unshare.SysProcAttr = &syscall.SysProcAttr{Credential: nobody}
	if unshare.Run() == nil {
		demoAs(gw, nobody)
		return
	}

	// This machine forbids user namespaces, as Ubuntu does.
	cmd := exec.Command("gwagent", "demo")
	cmd.SysProcAttr = unshare.SysProcAttr
	mentions(t, spawn(t, gw.lab.Gateway, cmd).exits(1), "sudo")
}

func TestWithoutUserNamespacesTheDemoSuggestsSudo(t *testing.T) {
	gw := newGateway(t)
	// The limit is lowered inside a user namespace, and holds only there.
	everyone := []syscall.SysProcIDMap{{Size: 65536}}
	cmd := exec.Command("sh", "-c", "echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --reuid=nobody gwagent demo")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: everyone, GidMappings: everyone}
	mentions(t, spawn(t, gw.lab.Gateway, cmd).exits(1), "sudo")
}
