package boltfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Image returns the bytes of a file that holds some records. It needs no disk.
func Image(format int, records []Record) ([]byte, error) {
	fd, err := unix.MemfdCreate("records", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	memory := os.NewFile(uintptr(fd), fmt.Sprint("/proc/self/fd/", fd))
	defer memory.Close()

	f := &File{format: format}
	if err := f.openBolt(memory.Name()); err != nil {
		return nil, err
	}
	if err := errors.Join(f.commit(sorted(records)), f.Close()); err != nil {
		return nil, err
	}
	return io.ReadAll(memory)
}
