package integration

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

const module = "github.com/gwagent/gwagent/"

// layers lists the daemon's packages from the bottom up; each name covers the
// packages below it in the tree. A package may reach only lower layers, so
// those that share a layer know nothing of each other.
var layers = [][]string{
	{"proto", "internal/problem", "internal/sorted"},
	{"internal/apiclient", "internal/spec"},
	{"dataplane", "dhcpd", "internal/dnsd", "internal/flowlog", "internal/precheck", "internal/store"},
	{"internal/pair", "internal/status"},
	{"internal/agent"},
	{"internal/api", "internal/metrics", "internal/cli"},
	{"cmd", "terraform-provider-gwagent"},
}

func TestImportsRunOneWay(t *testing.T) {
	graph := importGraph(t)
	for height, layer := range layers {
		for _, root := range layer {
			for _, other := range slices.Concat(layers[height:]...) {
				if other != root && graph.reaches(t, root, other) {
					t.Errorf("%s depends on %s", root, other)
				}
			}
		}
	}
	if !graph.reaches(t, "cmd", "dataplane") {
		t.Error("the graph misses that cmd depends on dataplane")
	}
}

// The decisions can be tested without root because these packages cannot reach the kernel.
func TestThePurePackagesUseNothingThatTouchesTheKernel(t *testing.T) {
	graph := importGraph(t)
	effects := []string{"dataplane/internal/host", "dataplane/internal/nfnl", "dhcpd/internal/wire", "internal/boltfile"}
	for _, pure := range []string{"internal/spec", "dataplane/internal/plan", "dataplane/internal/ruleset", "dhcpd/internal/lease"} {
		for _, effect := range effects {
			if graph.reaches(t, pure, effect) {
				t.Errorf("%s depends on %s", pure, effect)
			}
		}
	}
}

func TestTheLabAndTheDaemonShareNoCode(t *testing.T) {
	graph := importGraph(t)
	for pkg, imports := range graph {
		for _, imported := range imports {
			usesLab := within(imported, "internal/lab") && !within(pkg, "internal/cli/demo") && !within(pkg, "vmtest") && !within(pkg, "internal/lab")
			usesHarness := within(imported, "internal/lab/harness") // which is for tests alone
			usesProduct := within(pkg, "internal/lab") && !within(imported, "proto") && !within(imported, "internal/lab")
			if usesLab || usesHarness || usesProduct {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestTheExampleControlPlaneUsesOnlyThePublicAPI(t *testing.T) {
	Equal(t, "what the example imports of the module", importGraph(t)["examples/controlplane"], []string{"proto/gwagent/v1"})
}

func TestOnlyTheCommandsUseTheCLIsPackages(t *testing.T) {
	for pkg, imports := range importGraph(t) {
		for _, imported := range imports {
			if within(imported, "internal/cli") && !within(pkg, "cmd") && !within(pkg, "internal/cli") {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

// packages maps each package of the module to those of the module that it imports, tests aside.
type packages map[string][]string

func importGraph(t *testing.T) packages {
	t.Helper()
	graph := packages{}
	Check(t, fs.WalkDir(os.DirFS(".."), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		imports := graph[path.Dir(name)]
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				imports = append(imports, imported)
			}
		}
		graph[path.Dir(name)] = imports
		return nil
	}))
	return graph
}

// reaches reports whether one tree of packages depends on another, directly or through others.
func (graph packages) reaches(t *testing.T, from, to string) bool {
	t.Helper()
	var reached []string
	for pkg := range graph {
		if within(pkg, from) {
			reached = append(reached, pkg)
		}
	}
	if len(reached) == 0 {
		t.Fatalf("there is no package %s", from)
	}
	for i := 0; i < len(reached); i++ {
		for _, imported := range graph[reached[i]] {
			if !slices.Contains(reached, imported) {
				reached = append(reached, imported)
			}
		}
	}
	return slices.ContainsFunc(reached, func(pkg string) bool { return within(pkg, to) })
}

func within(pkg, root string) bool {
	return pkg == root || strings.HasPrefix(pkg, root+"/")
}
