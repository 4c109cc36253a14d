package main

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/spec"
)

const defaultSocket = "/run/gwagent/gwagent.sock"

func addSocketFlag(root *cobra.Command) {
	root.PersistentFlags().String("socket", cmp.Or(os.Getenv("GWAGENT_SOCKET"), defaultSocket),
		"the `path` of the agent's Unix socket; also GWAGENT_SOCKET")
}

// socketPath returns the path of the agent's Unix socket.
func socketPath(cmd *cobra.Command) string { return cmd.Flag("socket").Value.String() }

func addStateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", "/var/lib/gwagent", "the `directory` of the stored spec and leases")
}

// timeout is a flag that takes a duration as a spec or as Go spells it.
type timeout time.Duration

func (t *timeout) Type() string { return "duration" }

func (t *timeout) String() string { return spec.FormatDuration(time.Duration(*t)) }

func (t *timeout) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = spec.ParseDuration(text)
	}
	if err != nil || d <= 0 {
		return errors.New("want a time above zero, such as 90s or 5m")
	}
	*t = timeout(d)
	return nil
}
