package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// KernelState is all that the agent may change, as nft, ip and /proc show it,
// in sorted lines. It leaves out what depends on history: handles, counts, and
// the order of all but rules.
func (gw *Gateway) KernelState() []string {
	gw.T.Helper()
	state := slices.Concat(gw.rulesetLines(), gw.AddressLines(), gw.SysctlLines())
	slices.Sort(state)
	return state
}

func (gw *Gateway) rulesetLines() (lines []string) {
	gw.T.Helper()
	var listing struct{ Nftables []map[string]map[string]any }
	Check(gw.T, json.Unmarshal([]byte(gw.Run("nft", "--json", "list", "ruleset")), &listing))
	rules := map[string]int{}
	for _, item := range listing.Nftables {
		for kind, object := range item {
			dropHistory(object)
			if kind == "rule" {
				chain := fmt.Sprint(object["family"], object["table"], object["chain"])
				rules[chain]++
				object["place"] = rules[chain]
			}
			elements, _ := object["elem"].([]any)
			if filledByPackets.MatchString(fmt.Sprint(object["name"])) {
				elements = nil
			}
			for _, element := range elements {
				lines = append(lines, fmt.Sprint("element of ", object["name"], " ", element))
			}
			delete(object, "elem")
			lines = append(lines, fmt.Sprint(kind, " ", object))
		}
	}
	return lines
}

// filledByPackets matches the names of the dynamic sets, whose elements depend on traffic.
var filledByPackets = regexp.MustCompile(`^(connections|over_limit|limit|other|service|unread|queries|addresses)([46]|_mac)`)

func dropHistory(value any) {
	switch value := value.(type) {
	case map[string]any:
		delete(value, "handle")
		delete(value, "packets")
		delete(value, "bytes")
		for _, inner := range value {
			dropHistory(inner)
		}
	case []any:
		for _, inner := range value {
			dropHistory(inner)
		}
	}
}

// AddressLines returns the global addresses, as "link address/len", sorted.
func (gw *Gateway) AddressLines() (lines []string) {
	gw.T.Helper()
	for line := range strings.Lines(gw.Run("ip", "-oneline", "address", "show", "scope", "global")) {
		words := strings.Fields(line)
		lines = append(lines, words[1]+" "+words[3])
	}
	slices.Sort(lines)
	return lines
}

// SysctlLines returns each setting that the agent may change, as "path:value".
func (gw *Gateway) SysctlLines() []string {
	gw.T.Helper()
	return strings.Split(gw.Run("grep", "-r", "", "--exclude=stable_secret", "--exclude=nf_conntrack_count", "--exclude-dir=nf_log",
		"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf", "/proc/sys/net/ipv6/conf", "/proc/sys/net/netfilter"), "\n")
}

// ReplaceMachine puts a new VM, with an empty disk and no agent running, in the gateway's place.
func (gw *Gateway) ReplaceMachine() {
	gw.T.Helper()
	gw.Agent.Kill()
	Check(gw.T, os.RemoveAll(gw.StateDir))
	Check(gw.T, gw.Lab.RebootGateway())
}

var targetElement = regexp.MustCompile(`\d+ : [\d.]+ \. \d+`)

// ForwardsInKernel returns each forwarded port as "public port : address . port", sorted.
func (gw *Gateway) ForwardsInKernel() []string {
	gw.T.Helper()
	elements := targetElement.FindAllString(gw.Run("nft", "--stateless", "list", "map", "inet", "gwagent", "pat4"), -1)
	slices.Sort(elements)
	return elements
}
