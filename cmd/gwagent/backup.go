package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the spec, its history and the leases, while the agent serves",
		Long:  "Backup writes a tar archive that only its owner can read; - is standard output.",
		Args:  cobra.ExactArgs(1),
	}
	c := newClient(cmd, waitTimeout)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return c.run(cmd, func(ctx context.Context) error {
			out := outputOf(cmd)
			switch {
			case args[0] != "-":
				return replaceFile(args[0], func(w io.Writer) error { return c.backup(ctx, w) })
			case out.terminal != nil:
				return errors.New("a backup is no text; redirect it, or give a file")
			default:
				return c.backup(ctx, out.w)
			}
		})
	}
	return cmd
}

func (c *client) backup(ctx context.Context, w io.Writer) error {
	stream, err := c.Backup(ctx, &pb.BackupRequest{})
	for err == nil {
		var part *pb.BackupResponse
		part, err = stream.Recv()
		if _, writeErr := w.Write(part.GetData()); writeErr != nil {
			return writeErr
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return c.friendlyError(err)
}

// replaceFile leaves an earlier file as it is unless the new one is whole.
func replaceFile(name string, write func(io.Writer) error) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; - is standard output", name)
	}
	draft, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(write(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), name)
}
