package pair

import (
	"context"
	"os"
)

// watchdogScript takes keepalived out of the election while the agent is frozen. It keeps deleting the file "alive",
// which a running agent makes again, and writes the outcome to "stalled", which keepalived tracks.
// keepalived's own track_script cannot: it needs CAP_SETGID, and without that counts every run as a success.
const watchdogScript = `while sleep 2; do rm alive; echo $? >stalled; done`

func (m *Member) runWatchdog(ctx context.Context) {
	m.supervise(ctx, watchdog, func(ctx context.Context, _ []path) error {
		return m.serve(ctx, "/bin/sh", "-c", watchdogScript)
	})
}

// reassureWatchdog may fail, and keepalived then gives the role away, as it should.
func (m *Member) reassureWatchdog() { _ = os.WriteFile(m.file("alive"), nil, 0o600) }
