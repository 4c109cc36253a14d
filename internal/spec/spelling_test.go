package spec

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// checkSpellings checks what each good text reads as, and that each bad one is
// refused with an error that quotes it.
func checkSpellings[T any](t *testing.T, parse func(string) (T, error), good map[string]string, bad ...string) {
	t.Helper()
	for text, want := range good {
		for _, padded := range []string{text, " " + text + "\t"} {
			if got, err := parse(padded); err != nil || fmt.Sprint(got) != want {
				t.Errorf("%q: got %v, %v; want %s", padded, got, err, want)
			}
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil || !strings.HasPrefix(err.Error(), Quote(text)) {
			t.Errorf("%q: got %v, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestParseMAC(t *testing.T) {
	const mac = "02:77:00:00:00:0a"
	checkSpellings(t, ParseMAC,
		map[string]string{
			mac: mac, "02-77-00-00-00-0A": mac, "2:77:0:0:0:a": mac, "2-77-0-0-0-A": mac,
			"0277.0000.000a": mac, "277.0.a": mac, "02770000000A": mac, "021122334455": "02:11:22:33:44:55",
		},
		"", "02:77:0a", "02:77:00:00:00:0a:0b:0c", "02:77:00:00:00:", "02:77:00:00:00:00a", "02:77-00:00:00:0a",
		"2770000000a", "02:77:00:00:00:0g", "10.77.0.20", "ff:ff:ff:ff:ff:ff", "01:00:5e:00:00:01", "0:0:0:0:0:0")
}

func TestParseDuration(t *testing.T) {
	checkSpellings(t, ParseDuration,
		map[string]string{
			"90s": "1m30s", "15m": "15m0s", "1H30M": "1h30m0s", "1d": "24h0m0s", "1d12h": "36h0m0s",
			"86400": "24h0m0s", "010": "10s", "0": "0s", "1.5h": "1h30m0s",
		},
		"", "d", "-1s", "-1d", "1d-1h", "1w", "1h30", "soon", "99999999999999999999", "65535d2500000h")
}

func TestFormatDuration(t *testing.T) {
	for _, want := range []string{"0s", "10s", "1m30s", "10m", "1h", "1h5s", "1h10m", "1h10m10s", "240h", "500ms"} {
		d, err := time.ParseDuration(want)
		if got := FormatDuration(d); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestParsePorts(t *testing.T) {
	checkSpellings(t, parsePorts,
		map[string]string{"0022": "22", "65535": "65535", "1-2": "1-2", "1 - 2": "1-2", "1:2": "1-2", "7-7": "7"},
		"", "0", "0-5", "65536", "-1", "5-", "9-8", "1-2-3", "0x16", "+22", "22.0", "80,443", "ssh")
}

func TestParsePrefix(t *testing.T) {
	checkSpellings(t, ParsePrefix,
		map[string]string{"10.0.0.1": "10.0.0.1/32", "10.0.0.1/24": "10.0.0.1/24", "2001:DB8::1": "2001:db8::1/128"},
		"", "10.0.0", "010.0.0.1", "10.0.0.0/33", "fe80::1%eth0", "::ffff:10.0.0.1")
}

func TestParseResolver(t *testing.T) {
	checkSpellings(t, parseResolver,
		map[string]string{
			"192.0.2.1": "192.0.2.1:53", "127.0.0.1:5353": "127.0.0.1:5353",
			"2001:db8::1": "[2001:db8::1]:53", "[2001:db8::1]:54": "[2001:db8::1]:54",
		},
		"", "dns.example", "192.0.2.1:0", "0.0.0.0", "224.0.0.251")
}

func TestParseWords(t *testing.T) {
	longest := strings.Repeat("a", 63)
	checkSpellings(t, parseName, map[string]string{"Web_01.a-b": "Web_01.a-b", longest: longest},
		"", "a b", "é", "a[0]", longest+"a")
	checkSpellings(t, parseDomain, map[string]string{"App.Internal.": "app.internal"},
		".", "a..b", "-a.b", "a b", strings.Repeat("a.", 127)+"a")
	checkSpellings(t, parseInterface, map[string]string{"eth0.100": "eth0.100", "enx0277000000aa": "enx0277000000aa"},
		"enx0277000000aab", "eth0:1", "a/b", "a b", "..", "eth%d", "a\x00")
}
