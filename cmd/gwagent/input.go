package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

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

// readSpec parses the file, and puts the errors under its name.
func readSpec[T any](cmd *cobra.Command, f specFile, parse func(io.Reader) (*T, error)) (*T, error) {
	return interruptibly(cmd, func() (*T, error) {
		in, err := f.open(cmd)
		if err != nil {
			return nil, err
		}
		defer in.Close()
		parsed, err := parse(in)
		if err != nil {
			return nil, fmt.Errorf("%s is not a valid spec:\n%w", f, err)
		}
		return parsed, nil
	})
}

// interruptibly reads in a goroutine, because a read from a terminal or a pipe cannot be interrupted, and Ctrl-C must still work.
func interruptibly[T any](cmd *cobra.Command, read func() (*T, error)) (*T, error) {
	var parsed *T
	done := make(chan error, 1)
	go func() {
		var err error
		parsed, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return parsed, err
	case <-cmd.Context().Done():
		return nil, context.Cause(cmd.Context())
	}
}

func (f specFile) open(cmd *cobra.Command) (io.ReadCloser, error) {
	if f == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(string(f))
}
