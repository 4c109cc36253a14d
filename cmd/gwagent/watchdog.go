package main

import (
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/time/rate"
)

// watchdogFeeder returns a function that tells systemd's watchdog, if there is one, that the agent is alive.
func watchdogFeeder(log *slog.Logger) func() {
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("not feeding the watchdog", "error", err)
	}
	if timeout == 0 {
		return func() {}
	}
	// Feeding early leaves nearly the whole timeout for one long pass.
	meals := &rate.Sometimes{Interval: timeout / 10}
	return func() {
		meals.Do(func() {
			if _, err := daemon.SdNotify(false, daemon.SdNotifyWatchdog); err != nil {
				log.Warn("cannot feed the watchdog", "error", err)
			}
		})
	}
}
