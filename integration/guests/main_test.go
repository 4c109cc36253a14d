// Package guests tests that a hostile or broken host harms no neighbour, and that an odd one is left alone.
package guests

import (
	"testing"

	"github.com/gwagent/gwagent/internal/lab/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
