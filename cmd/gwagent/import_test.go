package main

import (
	"os"
	"testing"
)

func TestImportedHostsCanBeAppendedToASpec(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(name, content string) {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const base = "uplink: {interface: wan0}\nnetworks: [{name: app, interface: lan0, subnet: 10.0.0.0/24}]"
	const db = "\nreservations:\n  - name: db\n    mac: \"52:54:00:12:34:56\"\n    ip: 10.0.0.3\n"
	write("base.yaml", base)
	write("hosts", "52:54:00:12:34:56,10.0.0.3,db,12h\n02:00:00:00:00:0b,10.9.0.3,far\n")

	sameText(t, invoke(t, "import", "hosts", "--spec", "base.yaml").exits(0, `line 1: changed: "12h"`, `line 2: skipped: "10.9.0.3"`), db)
	write("joined.yaml", base+db)
	invoke(t, "check", "-f", "joined.yaml").exits(0)

	sameText(t, invoke(t, "import", "-f", "hosts").exits(0), db+"  - name: far\n    mac: 02:00:00:00:00:0b\n    ip: 10.9.0.3\n")
	sameText(t, invoke(t, "import", "-").exits(1, "line 1: skipped", "standard input has no host"), "")
	invoke(t, "import").exits(1, "give one file")
	write("dnsmasq.conf", "dhcp-hostsfile=/hosts\ndhcp-host=02:00:00:00:00:0b,10.9.0.4\n")
	write("leases", "1 02:00:00:00:00:0c 10.0.0.150 gone *\n")
	for _, files := range [][]string{{"dnsmasq.conf", "leases"}, {"hosts", "dnsmasq.conf", "leases", "-f", "./hosts"}} {
		got := invoke(t, append([]string{"import", "--root", ".", "--spec", "base.yaml"}, files...)...)
		sameText(t, got.exits(0, `hosts, line 1: changed: "12h"`, "leases, line 1: skipped: the lease ended"), db)
	}
	invoke(t, "import", "leases", "-").exits(1, "the files have no host")
	invoke(t, "import", "absent").exits(1, "no such file")
}
