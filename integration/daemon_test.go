package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	health "google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
)

func TestRunNamesTheCapabilityThatItLacks(t *testing.T) {
	t.Parallel()
	for name, capability := range map[string]uintptr{
		"CAP_NET_ADMIN":        unix.CAP_NET_ADMIN,
		"CAP_NET_RAW":          unix.CAP_NET_RAW,
		"CAP_NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
	} {
		t.Run(name, func(t *testing.T) {
			gw := newGateway(t)
			cmd := gw.daemon()
			cmd.SysProcAttr.AmbientCaps = slices.DeleteFunc(cmd.SysProcAttr.AmbientCaps, func(c uintptr) bool { return c == capability })
			mentions(t, spawn(t, gw.lab.Gateway, cmd).exits(1), name)
		})
	}
}

func TestWithoutASpecTheAgentChangesNothing(t *testing.T) {
	gw := newGateway(t)
	gw.start()

	status := gw.status()
	equal(t, "the generation", status.GetGeneration(), 0)
	equal(t, "converged", status.GetConverged(), false)
	equal(t, "the ruleset", gw.run("nft", "list", "ruleset"), "")
	equal(t, "forwarding", gw.run("cat", "/proc/sys/net/ipv4/ip_forward"), "0\n")
	gw.cli("status").exits(0)
	gw.cli("wait", "--timeout", "100ms").exits(1)
}

func TestSystemdHearsReadyOnceTheStoredSpecIsInForce(t *testing.T) {
	gw := start(t, sshToA)
	gw.stop()
	check(t, gw.lab.RebootGateway())
	path := filepath.Join(gw.dir, "notify")
	systemd, err := net.ListenPacket("unixgram", path)
	check(t, err)
	defer systemd.Close()
	check(t, os.Chmod(path, 0o666))
	check(t, systemd.SetDeadline(time.Now().Add(*patience)))

	cmd := gw.daemon()
	cmd.Env = append(cmd.Environ(), "NOTIFY_SOCKET="+path)
	agent := spawn(t, gw.lab.Gateway, cmd)
	for message := ""; !strings.Contains(message, "READY=1"); {
		buffer := make([]byte, 4096)
		n, _, err := systemd.ReadFrom(buffer)
		check(t, err)
		message = string(buffer[:n])
	}

	thaw := agent.freeze()
	mentions(t, gw.run("nft", "list", "map", "inet", "gwagent", "pat4"), "2023")
	_, err = os.Stat(gw.socket)
	check(t, err)
	thaw()
	gw.cli("status").exits(0)
}

func TestTheSocketIsForItsOwnerAndGroupOnly(t *testing.T) {
	info, err := os.Stat(start(t).socket)
	check(t, err)
	reads(t, "the socket's mode", info.Mode(), "Srw-rw----")
}

func TestASecondAgentLeavesTheFirstAlone(t *testing.T) {
	gw := start(t)
	spawn(t, gw.lab.Gateway, gw.daemon()).exits(1)
	mentions(t, gw.cli("get").exits(0), "10.77.0.0/24")
}

func TestTheAPIOffersHealthAndReflection(t *testing.T) {
	gw := newGateway(t)
	gw.start()

	checked, err := health.NewHealthClient(gw.conn).Check(patiently(t), &health.HealthCheckRequest{})
	check(t, err)
	reads(t, "the health", checked.GetStatus(), "SERVING")

	stream, err := reflection.NewServerReflectionClient(gw.conn).ServerReflectionInfo(patiently(t))
	check(t, err)
	check(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
	listed, err := stream.Recv()
	check(t, err)
	mentions(t, fmt.Sprint(listed.GetListServicesResponse()), "gwagent.v1.GatewayService")
}

func TestClientCommandsNameTheSocketThatDoesNotAnswer(t *testing.T) {
	gw := newGateway(t)
	mentions(t, gw.cli("status").exits(1), gw.socket)
}

func TestVersionIsTheAgentsVersion(t *testing.T) {
	gw := start(t)
	version := gw.status().GetAgentVersion()
	if version == "" {
		t.Fatal("the status has no version")
	}
	mentions(t, gw.cli("version").exits(0), version)
}
