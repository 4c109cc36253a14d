package problem_test

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

func read(t *testing.T, name string) []byte {
	t.Helper()
	content, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// reasons returns the name of each reason's constant, by its spelling in the API.
func reasons(t *testing.T) map[string]string {
	names := map[string]string{}
	for _, match := range regexp.MustCompile(`(\w+) +Reason = "(\w+)"`).FindAllSubmatch(read(t, "internal/problem/reasons.go"), -1) {
		names[string(match[2])] = string(match[1])
	}
	return names
}

func TestEveryReasonHasARemedy(t *testing.T) {
	all := reasons(t)
	documented := map[string]bool{}
	for _, firstCell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAll(read(t, "docs/operations.md"), -1) {
		for _, reason := range regexp.MustCompile(`\w+`).FindAllString(string(firstCell), -1) {
			documented[reason] = true
			if all[reason] == "" {
				t.Errorf("docs/operations.md lists %s, which is no reason", reason)
			}
		}
	}
	// Those of a refused request are for programmers, and stand with the rules of the spec.
	specPage := read(t, "docs/spec.md")
	for _, reason := range []string{"BAD_VALUE", "CONFLICT", "MISSING_REFERENCE", "IN_USE", "CLAIMED"} {
		documented[reason] = bytes.Contains(specPage, []byte("`"+reason+"`"))
	}
	for reason := range all {
		if !documented[reason] {
			t.Errorf("the manual lacks %s", reason)
		}
	}
}

func TestEveryReasonIsGivenSomewhere(t *testing.T) {
	used := map[string]bool{}
	reference := regexp.MustCompile(`\bproblem\.(\w+)`)
	err := fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") {
			for _, match := range reference.FindAllSubmatch(read(t, name), -1) {
				used[string(match[1])] = true
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for reason, constant := range reasons(t) {
		if !used[constant] {
			t.Errorf("no code gives %s", reason)
		}
	}
}
