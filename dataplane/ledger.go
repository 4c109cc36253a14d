package dataplane

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/boltfile"
)

const (
	ledgerFile   = "kernel.db"
	ledgerFormat = 1
)

var ledgerKey = []byte("ledger")

// ledger records what the agent has done to the kernel outside its table, so
// that it undoes that and nothing else. An entry is saved before the deed.
type ledger struct {
	entries
	file  *boltfile.File
	saved []byte

	damage error // found at the start
	err    error // of the last save
}

type entries struct {
	// Boot names the kernel state that the rest describes, which a reboot voids.
	Boot      string    `json:"boot"`
	Addresses []address `json:"addresses"`
	Originals []setting `json:"sysctls"` // in the order in which they were first set
}

func openLedger(stateDir string) (*ledger, error) {
	boot, err := bootID()
	if err != nil {
		return nil, fmt.Errorf("identify this boot: %w", err)
	}
	l, path := &ledger{}, filepath.Join(stateDir, ledgerFile)
	l.file, err = boltfile.Open(path, ledgerFormat, func(r boltfile.Record) error {
		l.saved = bytes.Clone(r.Value)
		return json.Unmarshal(r.Value, &l.entries)
	})
	if errors.Is(err, boltfile.ErrUnreadable) {
		l = &ledger{file: boltfile.Blank(path, ledgerFormat), damage: err}
	} else if err != nil {
		return nil, err
	}
	if l.Boot != boot {
		l.entries = entries{Boot: boot}
	}
	return l, nil
}

// bootID differs after a reboot, and in another network namespace.
func bootID() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	namespace, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return fmt.Sprintf("%s/%d", bytes.TrimSpace(boot), namespace), err
}

// save writes the entries if they changed. A failure stops nothing: a full disk
// must not keep the gateway down. It is reported, and the next pass tries again.
func (l *ledger) save() {
	encoded, err := json.Marshal(l.entries)
	if err == nil && !bytes.Equal(encoded, l.saved) {
		err = l.file.Write(boltfile.Record{Key: ledgerKey, Value: encoded})
	}
	if l.err = err; err == nil {
		l.saved = encoded
	}
}

func (l *ledger) warnings() (found []*Problem) {
	if l.damage != nil {
		found = append(found, warning(LedgerProblem, "%v; addresses that the agent added earlier now count as the system's own", l.damage))
	}
	if l.err != nil {
		found = append(found, warning(LedgerProblem, "cannot record the agent's addresses and sysctls: %v", l.err))
	}
	return found
}
