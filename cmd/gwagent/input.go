package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	"github.com/gwagent/gwagent/internal/cli/specfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// inputFile is a file on the command line: a path, or "-" for standard input.
type inputFile string

// addFileFlag also lets the file be the command's argument. Unless one of the other flags is given, it is required.
func addFileFlag(cmd *cobra.Command, unless ...string) *inputFile {
	path := cmd.Flags().StringP("file", "f", "", "the spec, a YAML or JSON `file`; - is standard input")
	cobra.CheckErr(cmd.MarkFlagFilename("file", "yaml", "yml", "json"))
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		given := len(args)
		for _, name := range append(unless, "file") {
			if cmd.Flags().Changed(name) {
				given++
			}
		}
		if given != 1 {
			return fmt.Errorf("give one spec file, as in \"%s -f gateway.yaml\"", cmd.CommandPath())
		}
		if len(args) == 1 {
			*path = args[0]
		}
		return nil
	}
	return (*inputFile)(path)
}

// read parses the file as a spec, and prints its warnings.
func (f inputFile) read(cmd *cobra.Command) (*pb.Spec, error) {
	return readSpec(cmd, f, func(r io.Reader) (*pb.Spec, error) {
		return specfile.ReadAndWarn(r, func(line string) { cmd.PrintErrln("warning:", render.Line(line)) })
	})
}

func (f inputFile) String() string {
	if f == "-" {
		return "standard input"
	}
	return string(f)
}

// readSpec parses the file, and puts the errors under its name.
func readSpec[T any](cmd *cobra.Command, f inputFile, parse func(io.Reader) (*T, error)) (*T, error) {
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

func (f inputFile) open(cmd *cobra.Command) (io.ReadCloser, error) {
	if f == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(string(f))
}
