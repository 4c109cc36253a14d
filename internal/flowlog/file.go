package flowlog

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/DeRuina/timberjack"
	"golang.org/x/sys/unix"
)

const (
	// The log takes a tenth of its disk, or this much of a large one. It also leaves as much free, since the leases may be on the same disk.
	maxShare = 1 << 30
	files    = 8
)

// file is a rotated file that refuses to fill its disk.
type file struct{ *timberjack.Logger }

// File returns the log at path. Nothing is created before the first line.
func File(path string) io.WriteCloser {
	return file{&timberjack.Logger{Filename: path, MaxBackups: files - 1, FileMode: 0o600}}
}

func (f file) Write(lines []byte) (int, error) {
	dir := filepath.Dir(f.Filename)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return 0, fmt.Errorf("%s: %w", dir, err)
	}
	size, free := disk.Blocks*uint64(disk.Bsize), disk.Bavail*uint64(disk.Bsize)
	share := min(size/10, maxShare)
	if size > 0 && free < share+uint64(len(lines)) {
		return 0, fmt.Errorf("the disk of %s is nearly full", dir)
	}
	if f.MaxSize == 0 {
		f.MaxSize = max(1, int(share/files>>20)) // in MiB
	}
	return f.Logger.Write(lines)
}
