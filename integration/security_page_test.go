package integration

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

var (
	citation    = regexp.MustCompile(`<!-- (.*?) -->`)
	statement   = regexp.MustCompile(`(?m)^(?:[|-] .*(?:\n  .*)*|[^#|\n-].*(?:\n[^#|\n-].*)*)`) // a row, an item or a paragraph
	noStatement = regexp.MustCompile("(?m)^\\|.*\n\\|---.*\n|(?s:```.*?```)")                   // a table's head, or code
)

// The page cites its tests in comments: by a Go test's name, or by the start of a VM check's claim.
func TestEveryStatementOfTheSecurityPageCitesATestThatExists(t *testing.T) {
	var tests strings.Builder
	repository := os.DirFS("..")
	Check(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") && path.Dir(name) != "vmtest/guest" {
			return err
		}
		content, err := fs.ReadFile(repository, name)
		tests.Write(content)
		return err
	}))
	page, err := fs.ReadFile(repository, "docs/security.md")
	Check(t, err)

	for _, text := range statement.FindAllString(noStatement.ReplaceAllString(string(page), ""), -1) {
		cited := citation.FindStringSubmatch(text)
		if cited == nil {
			t.Errorf("no test is cited for: %s", text)
			continue
		}
		for name := range strings.SplitSeq(cited[1], "; ") {
			if !strings.Contains(tests.String(), "func "+name+"(") && !strings.Contains(tests.String(), "check '"+name) {
				t.Errorf("there is no test %q", name)
			}
		}
	}
}

func TestTheManualsSettingsAreTheExamples(t *testing.T) {
	example, err := os.ReadFile("../examples/gateway.yaml")
	Check(t, err)
	for line := range strings.Lines(InManual(t, "security.md", "# Security model", "yaml")) {
		Mentions(t, string(example), strings.TrimRight(line, "\n"))
	}
}
