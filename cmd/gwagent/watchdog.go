package main

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/time/rate"
)

// watchdog tells systemd, if that is watching, that the agent is making progress.
type watchdog struct {
	log     *slog.Logger
	timeout time.Duration // zero if nobody watches
	started atomic.Bool

	extensions, pings rate.Sometimes
}

func newWatchdog(log *slog.Logger) *watchdog {
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("not feeding the watchdog", "error", err)
	}
	w := &watchdog{log: log, timeout: timeout}
	// Feeding early leaves nearly the whole timeout for one long step.
	w.extensions.Interval = timeout / 10
	w.pings.Interval = timeout / 10
	return w
}

// heartbeat may be called from any goroutine, at any rate.
//
// During the first pass it extends the unit's start timeout instead of pinging. A
// ping would start the watchdog, and at boot one commit can wait long for kernel modules.
func (w *watchdog) heartbeat() {
	switch {
	case w.timeout == 0:
	case w.started.Load():
		w.pings.Do(func() { w.notify(daemon.SdNotifyWatchdog) })
	default:
		w.extensions.Do(func() { w.notify(fmt.Sprint("EXTEND_TIMEOUT_USEC=", w.timeout.Microseconds())) })
	}
}

// firstPassDone turns the heartbeats into pings.
func (w *watchdog) firstPassDone() { w.started.Store(true) }

func (w *watchdog) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		w.log.Warn("cannot feed the watchdog", "error", err)
	}
}
