package pair

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// Only an agent of a pair has every series.
func TestTheAlertsAndTheDocsNameTheMetricsThatExist(t *testing.T) {
	p := newPair(t)
	for _, m := range p.Members {
		m.Join("--metrics-listen", MetricsAddress)
	}
	gw, _ := p.Settles()
	gw.Apply(Floating, FromYAML("flow_log: {drops: true}"))
	gw.Run("nft", "table inet other { chain strict { type filter hook forward priority 0; policy drop; }; }")
	var scraped string
	Eventually(t, "a scrape has the warning", func() bool {
		scraped = gw.Scrape()
		return strings.Contains(scraped, `gwagent_warnings{reason="FOREIGN_DROP_POLICY"} 1`)
	})
	alerts, err := os.ReadFile(InRepository("monitoring/alerts.yaml"))
	Check(t, err)
	page, err := os.ReadFile(InRepository("docs/metrics.md"))
	Check(t, err)

	for _, name := range regexp.MustCompile(`gwagent_\w+`).FindAllString(string(alerts)+string(page), -1) {
		if !strings.Contains(scraped, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (gwagent_\w+)`).FindAllStringSubmatch(scraped, -1) {
		if !strings.Contains(string(page), "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", match[1])
		}
	}
}
