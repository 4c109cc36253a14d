package agent

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/store"
)

// A backup is a tar archive of the state directory without kernel.db, which describes one boot of one machine.
var backupFiles = []string{store.FileName, dhcpd.FileName}

// maxBackupFile is far above what the limits of a spec and of its history let a file grow to.
const maxBackupFile = 2 << 30

// Backup writes a backup to w. Its files are made from memory, so it also saves the state from a disk that is failing.
func (a *Agent) Backup(ctx context.Context, w io.Writer) error {
	var state store.State
	var leases []byte
	err := a.inTurn(ctx, func() (err error) { // so that the leases are those under this spec
		state = a.current.Load().State
		leases, err = a.dhcp.Image()
		return cmp.Or(needSpec(state), err)
	})
	if err != nil {
		return err
	}
	stored, err := state.Image()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := addFile(archive, store.FileName, stored); err != nil {
		return err
	}
	if err := addFile(archive, dhcpd.FileName, leases); err != nil {
		return err
	}
	return archive.Close()
}

func addFile(archive *tar.Writer, name string, content []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o600, ModTime: time.Now()}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}

// Restore fills a stopped agent's state directory from a backup, once that is found whole. It returns the
// backup's state. The files that it replaces are kept, under names that end in ".old".
func Restore(stateDir string, backup io.Reader) (state store.State, err error) {
	locked, err := lockStateDir(stateDir)
	if err != nil {
		return state, err
	}
	defer locked.Close()
	draft, err := os.MkdirTemp(stateDir, "restore")
	if err != nil {
		return state, err
	}
	defer os.RemoveAll(draft)

	if err := unpack(backup, draft); err != nil {
		return state, fmt.Errorf("it is not a whole backup: %w", err)
	}
	restored, state := store.Open(draft)
	if err := errors.Join(restored.Close(), state.Unreadable, dhcpd.CheckFile(draft)); err != nil {
		return state, err
	}
	suffix := "." + time.Now().UTC().Format("20060102T150405.000") + ".old"
	for _, name := range backupFiles {
		if err := install(filepath.Join(draft, name), filepath.Join(stateDir, name), suffix); err != nil {
			return state, err
		}
	}
	return state, locked.Sync()
}

func unpack(backup io.Reader, dir string) error {
	missing := slices.Clone(backupFiles)
	for archive := tar.NewReader(backup); len(missing) > 0; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it lacks %s", missing[0])
		}
		if err != nil {
			return err
		}
		i := slices.Index(missing, path.Clean(header.Name))
		if i < 0 {
			continue
		}
		if err := writeSynced(filepath.Join(dir, missing[i]), io.LimitReader(archive, maxBackupFile)); err != nil {
			return err
		}
		missing = slices.Delete(missing, i, i+1)
	}
	return nil
}

func writeSynced(name string, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// install gives a file the owner of its new directory, and leaves no moment without one in its place.
func install(from, to, suffixOfOld string) error {
	dir, err := os.Stat(filepath.Dir(to))
	if err != nil {
		return err
	}
	if owner := dir.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
		if err := os.Chown(from, int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if err := os.Link(to, to+suffixOfOld); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(from, to)
}
