package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/cli/render"
)

// summaryPause limits how often the summary is read, which a busy gateway would otherwise do for every lease.
const summaryPause = 100 * time.Millisecond

// notifySystemd says that the agent is ready, and keeps the unit's status line true until ctx ends.
//
// It is called after the first pass, whatever that came to. An agent whose spec is not in force
// must stay up, to try again and to take a better one, and systemd kills one that is never ready.
func notifySystemd(ctx context.Context, a *agent.Agent, log *slog.Logger) error {
	shown, outdated := a.Summary()
	log.Info("ready", "version", version, "status", shown)
	heard, err := daemon.SdNotify(false, daemon.SdNotifyReady+"\n"+statusLine(shown))
	if err != nil {
		return fmt.Errorf("notify systemd: %w", err)
	}
	for heard && await(ctx, outdated) && await(ctx, time.After(summaryPause)) {
		var summary string
		summary, outdated = a.Summary()
		if summary == shown {
			continue
		}
		shown = summary
		if _, err := daemon.SdNotify(false, statusLine(shown)); err != nil {
			log.Warn("cannot update the unit's status line", "error", err)
		}
	}
	return nil
}

// statusLine spells out line breaks, after which systemd would read another assignment, and
// cuts the text short, since systemd ignores a message of more than 4 KiB.
func statusLine(summary string) string { return fmt.Sprintf("STATUS=%.900s", render.Line(summary)) }

// await reports whether the channel was ready before ctx ended.
func await[T any](ctx context.Context, ready <-chan T) bool {
	select {
	case <-ready:
		return true
	case <-ctx.Done():
		return false
	}
}
