//go:build qemu

// Package netboot boots real firmware from the network, under QEMU.
package netboot

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestMain(m *testing.M) { Main(m, "ovmf ipxe tftpd-hpa") }

// serveBootFiles serves iPXE's UEFI build by TFTP, and by HTTP a script that prints its own path and the machine's name.
func serveBootFiles(server *Host) {
	t := server.T
	dir := t.TempDir()
	program, err := os.ReadFile("/usr/lib/ipxe/snponly.efi")
	Check(t, err)
	Check(t, os.WriteFile(filepath.Join(dir, "snponly.efi"), program, 0o644))
	Spawn(t, server.Namespace, exec.Command("in.tftpd", "--foreground", "--ipv4", "--secure", dir))
	Eventually(t, "tftpd listens", func() bool { return strings.Contains(server.Run("ss", "-Hlun"), ":69 ") })

	listener, err := server.Listen("tcp", ":80")
	Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "#!ipxe\necho ran %s as ${hostname} at ${ip}\nshell\n", r.URL.Path)
		}))
	}()
}

func TestFirmwareBootsTheRightFile(t *testing.T) {
	for name, c := range map[string]struct {
		flags []string
		card  string
	}{
		"a BIOS whose card has iPXE": {},
		"UEFI, which loads iPXE":     {flags: []string{"-bios", "/usr/share/ovmf/OVMF.fd"}, card: ",romfile="},
	} {
		t.Run(name, func(t *testing.T) {
			db := Reserved("db", MacA, "10.77.0.20")
			db.Boot = &pb.Boot{IpxeFile: "http://10.77.0.5/db.ipxe"}
			gw := Start(t, db, &pb.Dhcp{PushHostname: true, Boot: &pb.Boot{
				Server: "10.77.0.5", File: "undionly.kpxe", UefiFile: "snponly.efi", IpxeFile: "http://10.77.0.5/menu.ipxe",
			}})
			serveBootFiles(gw.Host(MacB).At("10.77.0.5"))

			lan := gw.Lab.LAN.Namespace()
			Spawn(t, lan, exec.Command("sh", "-ec", "ip tuntap add tap0 mode tap; ip link set tap0 master bridge up")).Exits(0)
			machine := Spawn(t, lan, exec.Command("qemu-system-x86_64", append(c.flags,
				"-nodefaults", "-nographic", "-serial", "stdio", "-accel", "tcg", "-m", "256", "-device", "virtio-rng-pci",
				"-netdev", "tap,id=lan,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lan,bootindex=1,mac="+MacA+c.card)...))
			machine.Prints("ran /db.ipxe as db at 10.77.0.20")
		})
	}
}
