package integration

import (
	"strings"
	"testing"
)

const samples = "../internal/specfile/testdata/"

func TestValidFilesConvergeAndSurviveGet(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"minimal.yaml", "pat.yaml"} {
		t.Run(name, func(t *testing.T) {
			gw := newGateway(t)
			gw.cli("check", "-f", samples+"valid/"+name).exits(0)
			gw.start()
			gw.cli("apply", "--wait", "-f", samples+"valid/"+name).exits(0)
			equal(t, "converged", gw.status().GetConverged(), true)

			applied := gw.spec()
			gw.cli("apply", "-f", gw.file("got.yaml", gw.cli("get").exits(0))).exits(0)
			gw.cli("apply", "-f", gw.file("got.json", gw.cli("get", "--json").exits(0))).exits(0)
			equal(t, "the spec after applying what get printed", gw.spec(), applied)
		})
	}
}

func TestRespelledFilesReadBackAsWrittenAndChangeNothing(t *testing.T) {
	t.Parallel()
	for name, spellings := range map[string][]string{
		"bare.yaml":    {"86400", "0277.0000.000a"},
		"habits.yaml":  {"10.77.0.100 - 10.77.0.199", "1d", "2:77:0:0:0:a", "2023 ", "7000:7009"},
		"windows.yaml": {"02-77-00-00-00-0A", "TCP"},
	} {
		t.Run(name, func(t *testing.T) {
			gw := newGateway(t)
			gw.start()
			gw.cli("apply", "-f", samples+"valid/pat.yaml").exits(0)
			transactions := gw.rulesetGeneration()

			gw.cli("apply", "-f", samples+"respelled/"+name).exits(0)
			equal(t, "the generation", gw.spec().GetGeneration(), 2)
			mentions(t, gw.cli("get").exits(0), spellings...)
			equal(t, "the kernel's count of transactions", gw.rulesetGeneration(), transactions)
		})
	}
}

func TestInvalidFilesAreRefusedNamingTheFault(t *testing.T) {
	gw := start(t, sshToA)
	before := gw.spec()
	for name, words := range map[string][]string{
		"duplicate-mac.yaml":       {"[db]", "[twin]"},
		"empty-sources.yaml":       {"media", "sources"},
		"empty.yaml":               {"uplink"},
		"host-bits.yaml":           {"10.77.0.1/24", "10.77.0.0/24"},
		"misspelt-key.yaml":        {"pubic_port", "18"},
		"outside-subnet.yaml":      {"[db]", "10.99.0.20"},
		"port-conflict.yaml":       {"[db-ssh]", "[web]"},
		"two-documents.yaml":       {"second", "document"},
		"unequal-range.yaml":       {"[media]", "private_port"},
		"unknown-reservation.yaml": {"[db-ssh]", "dbb"},
	} {
		for _, command := range []string{"check", "apply"} {
			refusal := gw.cli(command, "-f", samples+"invalid/"+name).exits(1)
			mentions(t, strings.ReplaceAll(refusal, name, ""), words...)
		}
	}
	equal(t, "the spec", gw.spec(), before)
}
