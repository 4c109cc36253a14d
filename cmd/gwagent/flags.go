package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// specFile is the value of -f: a path, or "-" for standard input.
type specFile string

func addFileFlag(cmd *cobra.Command) *specFile {
	path := cmd.Flags().StringP("file", "f", "", "the spec, a YAML or JSON `file`; - is standard input")
	cobra.CheckErr(cmd.MarkFlagRequired("file"))
	return (*specFile)(path)
}

func (f specFile) String() string {
	if f == "-" {
		return "standard input"
	}
	return string(f)
}

func readSpec[T any](cmd *cobra.Command, f specFile, parse func(io.Reader) (*T, error)) (*T, error) {
	return readFile(cmd, f, func(r io.Reader) (*T, error) {
		parsed, err := parse(r)
		if err != nil {
			return nil, fmt.Errorf("%s is not a valid spec:\n%w", f, err)
		}
		return parsed, nil
	})
}

// readFile parses the file. It heeds an interrupt, which a read of a terminal or a pipe does not.
func readFile[T any](cmd *cobra.Command, f specFile, parse func(io.Reader) (*T, error)) (*T, error) {
	var parsed *T
	read := func() (err error) {
		in := io.NopCloser(cmd.InOrStdin())
		if f != "-" {
			if in, err = os.Open(string(f)); err != nil {
				return err
			}
		}
		defer in.Close()
		parsed, err = parse(in)
		return err
	}
	done := make(chan error, 1)
	go func() { done <- read() }()
	select {
	case err := <-done:
		return parsed, err
	case <-cmd.Context().Done():
		return nil, context.Cause(cmd.Context())
	}
}
