// Package bench holds the benchmarks, which `make bench` runs.
package bench

import (
	"testing"

	"github.com/gwagent/gwagent/internal/lab/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.PairPrograms) }
