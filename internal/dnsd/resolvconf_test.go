package dnsd

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
)

func TestTheGatewaysOwnResolvers(t *testing.T) {
	const absent = "absent"
	for _, test := range []struct{ name, resolvConf, behindStub, want, warning string }{
		{"no stub", "192.0.2.1", "192.0.2.2", "[192.0.2.1:53]", ""},
		{"the stub", "127.0.0.53", "192.0.2.2 fe80::1%2", "[192.0.2.2:53 [fe80::1%2]:53]", ""},
		{"the proxy stub", "127.0.0.54", "192.0.2.2", "[192.0.2.2:53]", ""},
		{"both, among others", "192.0.2.1 127.0.0.53 192.0.2.3 127.0.0.54 192.0.2.2", "192.0.2.2", "[192.0.2.1:53 192.0.2.2:53 192.0.2.3:53]", ""},
		{"nothing behind the stub", "127.0.0.53", "", "[]", "NO_DNS_UPSTREAM"},
		{"but another beside it", "127.0.0.53 192.0.2.1", "", "[192.0.2.1:53]", ""},
		{"the agent behind the stub", "127.0.0.53", "10.77.0.1", "[]", "NO_DNS_UPSTREAM"},
		{"the agent itself", "10.77.0.1", absent, "[]", "NO_DNS_UPSTREAM"},
		{"the agent and another", "10.77.0.1 192.0.2.1", absent, "[192.0.2.1:53]", ""},
		{"a stub that lists nothing", "127.0.0.53", absent, "[127.0.0.53:53]", "DNS_THROUGH_STUB"},
		{"an empty file", "", absent, "[]", "NO_DNS_UPSTREAM"},
		{"no file", absent, "192.0.2.2", "[]", "NO_DNS_UPSTREAM"},
	} {
		t.Run(test.name, func(t *testing.T) {
			file := func(servers string) string {
				path := filepath.Join(t.TempDir(), "resolv.conf")
				if servers == absent {
					return path
				}
				text := "options edns0\n"
				for _, server := range strings.Fields(servers) {
					text += "nameserver " + server + "\n"
				}
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
				return path
			}
			u := newUpstreams(slog.New(slog.DiscardHandler), untracked{})
			u.system = systemResolvers{resolvConf: file(test.resolvConf), behindStub: file(test.behindStub)}
			u.set(&spec.DNS{}, []netip.AddrPort{netip.MustParseAddrPort("10.77.0.1:53")})

			reason := ""
			if warning := u.warning(); warning != nil {
				reason = string(warning.Reason)
			}
			if got := fmt.Sprint(u.ordered(nil)); got != test.want || reason != test.warning {
				t.Errorf("got %s and %q, want %s and %q", got, reason, test.want, test.warning)
			}

			u.set(&spec.DNS{Upstreams: stubs[:1]}, nil)
			if got := fmt.Sprint(u.ordered(nil)); got != "[127.0.0.53:53]" || u.warning() != nil {
				t.Errorf("with the stub in dns.upstreams, got %s and %v", got, u.warning())
			}
		})
	}
}

func TestThereIsNoWarningUnlessNamesAreForwarded(t *testing.T) {
	f, z := newFixture(t), app()
	for _, z.Masquerade = range []bool{true, false} {
		f.configure([]Network{z})
		if warning := f.Warning(); (warning != nil) != z.Masquerade {
			t.Errorf("with masquerade %t, got %v", z.Masquerade, warning)
		}
	}
}
