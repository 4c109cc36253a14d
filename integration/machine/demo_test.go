package machine

import (
	"os/exec"
	"syscall"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// demoAs runs the demo with no other program in reach, and checks its story
// and that the machine around it is as it was.
func demoAs(gw *Gateway, user *syscall.Credential) {
	t := gw.T
	t.Helper()
	machine := func() string {
		mounts := gw.Run("sh", "-c", "findmnt --raw | grep -v ^/run/Test") // other tests mount disks there meanwhile
		return gw.Run("ip", "-4", "address") + gw.Run("nft", "list", "ruleset") + mounts
	}
	before := machine()

	cmd := exec.Command("gwagent", "demo")
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	Mentions(t, Spawn(t, gw.Lab.Gateway, cmd).Exits(0),
		"leases 10.77.0.1", "sees it as 203.0.113.10", "answers at 10.77.0.1", "is refused",
		"leases 10.77.0.20", "answers at 10.77.0.20:22")
	Equal(t, "the machine after the demo", machine(), before)
}

func TestTheDemoRunsAsRoot(t *testing.T) {
	demoAs(NewGateway(t), nil)
}

func TestTheDemoRunsAsAnOrdinaryUser(t *testing.T) {
	gw := NewGateway(t)
	unshare := exec.Command("unshare", "--map-root-user", "--mount", "true")
	unshare.SysProcAttr = &syscall.SysProcAttr{Credential: Nobody}
	if unshare.Run() == nil {
		demoAs(gw, Nobody)
		return
	}

	// This machine forbids user namespaces, as Ubuntu does.
	cmd := exec.Command("gwagent", "demo")
	cmd.SysProcAttr = unshare.SysProcAttr
	Mentions(t, Spawn(t, gw.Lab.Gateway, cmd).Exits(1), "sudo")
}

func TestWithoutUserNamespacesTheDemoSuggestsSudo(t *testing.T) {
	gw := NewGateway(t)
	// The limit is lowered inside a user namespace, and holds only there.
	everyone := []syscall.SysProcIDMap{{Size: 65536}}
	cmd := exec.Command("sh", "-c", "echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --reuid=nobody gwagent demo")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: everyone, GidMappings: everyone}
	Mentions(t, Spawn(t, gw.Lab.Gateway, cmd).Exits(1), "sudo")
}
