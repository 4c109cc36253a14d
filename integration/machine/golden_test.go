package machine

import (
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden ruleset")

// The golden file makes any change to the table show in review. Packets test what the rules do.
func TestTheRulesetOfASpecWithEverythingIsTheGoldenOne(t *testing.T) {
	const golden = "testdata/everything.nft"
	gw := NewGateway(t)
	addEverythingsLinks(gw)
	gw.Start()
	gw.ApplySpec(everything(t))
	gw.Stop()

	listing := inStableOrder(gw.Run("nft", "--stateless", "list", "ruleset"))
	if *updateGolden {
		Check(t, os.WriteFile(golden, []byte(listing), 0o644))
	}
	want, err := os.ReadFile(golden)
	Check(t, err)
	// Each version of nft has spellings of its own, so this machine's loads and lists both.
	respelled := func(ruleset string) []string { return strings.Split(inStableOrder(loadAndList(gw, ruleset)), "\n") }
	Equal(t, "the ruleset, which -args -update would accept", respelled(listing), respelled(string(want)))
}

// loadAndList puts a ruleset in the place of the kernel's, and returns how nft lists it.
func loadAndList(gw *Gateway, ruleset string) string {
	gw.T.Helper()
	gw.Run("nft", "flush", "ruleset")
	gw.Run("nft", "--file", gw.File("saved.nft", ruleset))
	return gw.Run("nft", "--stateless", "list", "ruleset")
}

// everything is a spec that uses every field.
func everything(t testing.TB) *pb.Spec {
	t.Helper()
	text, err := os.ReadFile("testdata/everything.yaml")
	Check(t, err)
	return FromYAML(string(text))
}

// addEverythingsLinks gives the gateway the second private link and the IPv6 uplink that the spec expects.
func addEverythingsLinks(gw *Gateway) {
	gw.T.Helper()
	gw.AddLink("lan1", LateMAC)
	Check(gw.T, gw.Lab.AddIPv6())
}

var (
	listedObject   = regexp.MustCompile(`(?ms)^\t\w[^\n]* \{$.*?^\t\}\n`)
	listedElements = regexp.MustCompile(`(?s)elements = \{ (.*?) \}`)
)

// inStableOrder sorts the table's sets, chains and counters, and each set's elements, one to a line.
// The order of those means nothing, and depends on hashes and on the order of creation.
func inStableOrder(listing string) string {
	listing = listedElements.ReplaceAllStringFunc(listing, func(all string) string {
		elements := strings.Split(listedElements.FindStringSubmatch(all)[1], ",")
		for i := range elements {
			elements[i] = "\t\t\t" + strings.TrimSpace(elements[i]) + ",\n"
		}
		slices.Sort(elements)
		return "elements = {\n" + strings.Join(elements, "") + "\t\t}"
	})
	objects := listedObject.FindAllString(listing, -1)
	slices.Sort(objects)
	frame := strings.TrimRight(listedObject.ReplaceAllString(listing, ""), "}\n")
	return frame + "\n" + strings.Join(objects, "\n") + "}\n"
}
