package real

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Parts of a spec that open only the first flow of each protocol.
var (
	closedEgress = &pb.Firewall{DefaultEgress: "drop"}
	fileEgress   = FirewallRules(
		"name: ftp, direction: egress, protocol: tcp, ports: 21",
		"name: tftp, direction: egress, protocol: udp, ports: 69")
	fileForwards = &pb.Spec{Forwards: []*pb.Forward{
		{Name: "ftp", Protocol: "tcp", PublicPort: "21", PrivateIp: "10.77.0.20"},
		{Name: "tftp", Protocol: "udp", PublicPort: "69", PrivateIp: "10.77.0.20"},
	}}
)

const smallFile = "the whole file\n"

// withHelpers starts a gateway and follows the manual.
func withHelpers(t *testing.T, parts ...proto.Message) (gw *Gateway, a, x *Host) {
	t.Helper()
	gw, a, _, x = TwoHosts(t, parts...)
	assignHelpers(gw)
	return gw, a, x
}

func assignHelpers(gw *Gateway) {
	gw.T.Helper()
	gw.Run("nft", "--file", gw.File("helpers.nft", InManual(gw.T, "machines.md", "## FTP and TFTP", "nft")))
}

// serveFiles runs vsftpd and tftpd-hpa with the files "small" and "large", and returns the latter, which no buffers can hold.
// Unless it is given the address, Debian 13's tftpd may answer from another of the host's.
func serveFiles(gw *Gateway, h *Host, address string) (large []byte) {
	t := gw.T
	t.Helper()
	large = make([]byte, 24<<20)
	rand.Read(large)
	dir := filepath.Dir(gw.File("small", smallFile))
	Check(t, os.WriteFile(filepath.Join(dir, "large"), large, 0o644))
	Check(t, os.Chmod(dir, 0o755))
	config := gw.File("vsftpd.conf", strings.Join([]string{
		"listen=YES", "run_as_launching_user=YES", "anonymous_enable=YES", "no_anon_password=YES",
		"ftp_username=nobody", "anon_root=" + dir, "seccomp_sandbox=NO", "",
	}, "\n"))
	Spawn(t, h.Namespace, exec.Command("vsftpd", config))
	Spawn(t, h.Namespace, exec.Command("in.tftpd", "--foreground", "--ipv4", "--address", address, "--secure", dir))
	Eventually(t, "both servers listen", func() bool {
		sockets := h.Run("ss", "--listening", "--numeric", "--tcp", "--udp")
		return strings.Contains(sockets, ":21 ") && strings.Contains(sockets, ":69 ")
	})
	return large
}

// fetchesEveryWay gets the small file by active and passive FTP, old and extended, and by TFTP.
func fetchesEveryWay(client *Host, server string) {
	client.T.Helper()
	for _, how := range []string{
		"--ftp-port - ftp", "--ftp-port - --disable-eprt ftp", "ftp", "--disable-epsv --no-ftp-skip-pasv-ip ftp", "tftp",
	} {
		Equal(client.T, "what curl "+how+" gets", client.Run("curl", strings.Fields("--no-progress-meter "+how+"://"+server+"/small")...), smallFile)
	}
}

func TestHostsFetchFilesOnceTheManualsHelpersAreOn(t *testing.T) {
	gw, a, _, x := TwoHosts(t, closedEgress, fileEgress)
	serveFiles(gw, x, "198.51.100.7")

	// Helpers are off by default (RFC 4787 REQ-10, RFC 5382 REQ-6).
	Spawn(t, a.Namespace, exec.Command("curl", "tftp://198.51.100.7/small"))
	fromServer := func(f lab.Frame) bool { return f.Protocol == UDP && f.From.Addr() == lab.Peer }
	x.Sees("its answer", fromServer)
	a.NeverSaw("the answer", fromServer, x.ControlToA())
	const portRefused = 30
	Spawn(t, a.Namespace, exec.Command("curl", "--ftp-port", "-", "ftp://198.51.100.7/small")).Exits(portRefused)

	assignHelpers(gw)
	fetchesEveryWay(a, "198.51.100.7")
	Equal(t, "the warnings", ReasonsOf(gw.Status().GetWarnings()), nil)
}

func TestAFileServerWorksBehindAForward(t *testing.T) {
	gw, a, x := withHelpers(t, closedEgress, fileForwards)
	serveFiles(gw, a, "10.77.0.20")
	fetchesEveryWay(x, "203.0.113.10")
}

// stalledDownload starts to fetch the large file, and reads only its first byte.
func stalledDownload(client *Host, url string, options ...string) (rest io.Reader) {
	t := client.T
	t.Helper()
	output, input, err := os.Pipe()
	Check(t, err)
	defer input.Close()
	t.Cleanup(func() { output.Close() })
	curl := exec.CommandContext(t.Context(), "curl", append(options, url)...)
	curl.Stdout = input
	Check(t, client.Start(curl))
	t.Cleanup(func() { _ = curl.Wait() }) // the end of the test kills it
	deadline, _ := Patiently(t).Deadline()
	Check(t, output.SetReadDeadline(deadline))
	buffered := bufio.NewReader(output)
	_, err = buffered.Peek(1)
	Check(t, err)
	return buffered
}

func TestADataConnectionFollowsTheRulesOfItsControlConnection(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		opening *pb.Spec
		inbound bool
		options []string
	}{
		"passive, from a host":  {opening: fileEgress},
		"active, from a host":   {opening: fileEgress, options: []string{"--ftp-port", "-"}},
		"passive, to a forward": {opening: &pb.Spec{Forwards: fileForwards.GetForwards()[:1]}, inbound: true},
	} {
		t.Run(name, func(t *testing.T) {
			gw, client, server := withHelpers(t, closedEgress, test.opening)
			url := "ftp://198.51.100.7/large"
			if test.inbound {
				client, server = server, client
				url = "ftp://203.0.113.10/large"
			}
			large := serveFiles(gw, server, "0.0.0.0")
			download := stalledDownload(client, url, test.options...)
			cutFlows := func() int { return len(gw.EntryIDs("--proto", "tcp", "--mark", "0x80000000")) }
			unrelated := FirewallRules("name: smtp, direction: egress, action: drop, protocol: tcp, ports: 25")

			gw.Apply(SSHToA, closedEgress, unrelated, test.opening)
			Equal(t, "the flows that an unrelated write cuts", cutFlows(), 0)
			gw.Apply(SSHToA, closedEgress, unrelated)
			Equal(t, "the flows that are cut with the control connection", cutFlows(), 2)
			gw.Apply(SSHToA, closedEgress, unrelated, test.opening)
			got, err := io.ReadAll(download)
			Check(t, err)
			Equal(t, "the download is whole", bytes.Equal(got, large), true)
		})
	}
}

func TestAHelperOpensNothingElse(t *testing.T) {
	gw, a, _, x := TwoHosts(t, closedEgress, fileEgress, FirewallRules("name: control, direction: egress, protocol: udp, ports: 9"))
	assignHelpers(gw)
	near, far := a.Session("198.51.100.7:21", x, ":21")
	heard := bufio.NewReader(far.Conn)
	// offer has the host ask for a data connection, and returns the command as the server gets it.
	offer := func(to netip.AddrPort) string {
		_, err := fmt.Fprintf(near.Conn, "EPRT |1|%s|%d|\r\n", to.Addr(), to.Port())
		Check(t, err)
		command, err := heard.ReadString('\n')
		Check(t, err)
		return strings.TrimSpace(command)
	}
	deadline, _ := Patiently(t).Deadline()
	Check(t, far.Conn.(*net.TCPConn).SetDeadline(deadline))
	_, err := fmt.Fprint(near.Conn, "USER anonymous\r\n") // the helper reads only what follows a line's end
	Check(t, err)
	_, err = heard.ReadString('\n')
	Check(t, err)

	Equal(t, "an offer of SSH's port", offer(netip.MustParseAddrPort("10.77.0.20:22")), "EPRT |1|203.0.113.10|22|")
	toLowPort := x.SendFrom("198.51.100.7", TCP, "203.0.113.10:22")
	a.ReceivesOnly(x.ControlToA(), toLowPort)
	Equal(t, "an offer of another host", offer(netip.MustParseAddrPort("10.77.0.21:5000")), "EPRT |1|10.77.0.21|5000|")

	offer(netip.MustParseAddrPort("10.77.0.20:5000"))
	stranger, otherPort := x.SendFrom("198.51.100.8", TCP, "203.0.113.10:5000"), x.SendFrom("198.51.100.7", TCP, "203.0.113.10:5001")
	a.ReceivesOnly(x.SendFrom("198.51.100.7", TCP, "203.0.113.10:5000"), stranger, otherPort)

	gw.Apply(SSHToA, closedEgress, FirewallRules("name: control, direction: egress, protocol: udp, ports: 9"))
	request := a.Send(UDP, "198.51.100.7:69")
	x.ReceivesOnly(a.ControlOutward(), request)
}
