package dhcp

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestStockClientsReadTheirNameTimeServersAndOptions(t *testing.T) {
	t.Parallel()
	for client, c := range map[string]struct {
		files []string // in which it keeps what it is told
		want  []string
	}{
		"dhclient": {
			files: []string{"/var/lib/dhcp/dhclient.leases", "/var/lib/dhcp/dhclient6.leases"},
			want:  []string{`host-name "db"`, "ntp-servers 10.77.0.5", "sntp-servers fd77::5", `filename "pxelinux.0"`, `nis-domain "lab"`},
		},
		"networkd": {files: []string{"/run/systemd/netif/links/2"}, want: []string{"NTP=10.77.0.5 fd77::5"}},
	} {
		t.Run(client, func(t *testing.T) {
			gw := Start(t, Reserved("db", MacA, "10.77.0.20"), &pb.Network{Ipv6: &pb.Ipv6{Prefix: "fd77::/64"}}, &pb.Dhcp{
				PushHostname: true, NtpServers: []string{"10.77.0.5", "fd77::5"},
				Boot: &pb.Boot{File: "pxelinux.0"}, Options: []*pb.DhcpOption{{Code: 40, Text: "lab"}},
			})
			process := gw.Host(MacA).StartClient(client, "--dual-stack")
			for _, want := range c.want {
				Eventually(t, client+" has "+want, func() bool {
					var kept []byte
					for _, file := range c.files {
						content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root%s", process.Cmd.Process.Pid, file)) // it may not be there yet
						kept = append(kept, content...)
					}
					return strings.Contains(string(kept), want)
				})
			}
		})
	}
}
