package host

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/problem"
)

const (
	ledgerFile   = "kernel.db"
	ledgerFormat = 1

	// savePoll is how often a slow save calls Config.WhileSaving.
	savePoll = 100 * time.Millisecond
	// saveTimeout is how long a pass waits for the disk before it goes on as if the save had failed.
	saveTimeout = 5 * time.Second
)

var ledgerKey = []byte("ledger")

var errSlowDisk = fmt.Errorf("the disk has not answered for over %s", saveTimeout)

// ledger records what the agent has done to the kernel outside its table, so
// that it undoes that and nothing else. An entry is saved before the kernel is changed.
type ledger struct {
	entries
	owned   map[plan.Address]bool // stored as entries.Addresses
	unsaved bool

	file        *boltfile.File
	writing     chan error // set while a write is under way
	whileSaving func()
	existed     bool  // the file existed at the start
	hadVersion  bool  // and held a ruleset version
	damage      error // found at the start
	saveErr     error
}

type entries struct {
	// Boot names the kernel state that the rest describes, which a reboot voids.
	Boot      string            `json:"boot"`
	Addresses []plan.Address    `json:"addresses"`
	Originals []setting         `json:"sysctls"`          // in the order in which they were first set
	Raised    map[string]string `json:"raised,omitempty"` // by path, the values to which the agent has raised limits
	Ruleset   int               `json:"ruleset,omitempty"`
}

func openLedger(stateDir string, whileSaving func()) (*ledger, error) {
	boot, err := bootID()
	if err != nil {
		return nil, fmt.Errorf("identify this boot: %w", err)
	}
	l := &ledger{owned: map[plan.Address]bool{}, whileSaving: whileSaving}
	load := func(r boltfile.Record) error { return json.Unmarshal(r.Value, &l.entries) }
	l.file, err = boltfile.Open(filepath.Join(stateDir, ledgerFile), ledgerFormat, boltfile.Loaders{ledgerFormat: load})
	l.existed = !errors.Is(err, fs.ErrNotExist)
	l.hadVersion = l.Ruleset != 0
	if l.existed {
		l.damage = err
	}

	if l.Boot != boot || l.damage != nil {
		l.entries = entries{Boot: boot}
		l.unsaved = true
	}
	for _, a := range l.Addresses {
		l.owned[a] = true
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

// close gives a slow disk all the time that it needs.
func (l *ledger) close() error {
	for l.writing != nil {
		l.finishWrite(<-l.writing)
		if l.unsaved && l.saveErr == nil {
			l.startWrite()
		}
	}
	return l.file.Close()
}

func (l *ledger) own(a plan.Address) {
	l.unsaved = l.unsaved || !l.owned[a]
	l.owned[a] = true
}

func (l *ledger) disown(a plan.Address) {
	delete(l.owned, a)
	l.unsaved = true
}

func (l *ledger) original(s sysctl) (value string, recorded bool) {
	for _, original := range l.Originals {
		if original.sysctl == s {
			return original.Value, true
		}
	}
	return "", false
}

func (l *ledger) hasOriginal(s sysctl) bool {
	_, recorded := l.original(s)
	return recorded
}

func (l *ledger) addOriginal(original setting) {
	l.Originals = append(l.Originals, original)
	l.unsaved = true
}

func (l *ledger) dropOriginal(s sysctl) {
	l.unsaved = l.unsaved || l.hasOriginal(s)
	l.Originals = slices.DeleteFunc(l.Originals, func(original setting) bool { return original.sysctl == s })
	delete(l.Raised, s.Path)
}

func (l *ledger) setRaised(limit setting) {
	if l.Raised == nil {
		l.Raised = map[string]string{}
	}
	l.unsaved = l.unsaved || l.Raised[limit.Path] != limit.Value
	l.Raised[limit.Path] = limit.Value
}

func (l *ledger) setRuleset(version int) {
	l.unsaved = l.unsaved || l.Ruleset != version
	l.Ruleset = version
}

// save writes the entries if they changed. A failure stops nothing: a full or stuck
// disk must not keep the gateway down. It is reported, and the next pass tries again.
func (l *ledger) save() {
	if l.writing != nil {
		select {
		case err := <-l.writing:
			l.finishWrite(err)
		default:
			return // an earlier write is still stuck
		}
	}
	if l.unsaved {
		l.startWrite()
		l.awaitWrite()
	}
}

func (l *ledger) startWrite() {
	l.Addresses = slices.SortedFunc(maps.Keys(l.owned), compareAddresses)
	encoded, err := json.Marshal(l.entries)
	l.unsaved = false
	done := make(chan error, 1)
	l.writing = done
	go func() {
		if err == nil {
			records := []boltfile.Record{{Key: ledgerKey, Value: encoded}}
			err = l.file.Write(records, func() ([]boltfile.Record, error) { return records, nil })
		}
		done <- err
	}()
}

func (l *ledger) awaitWrite() {
	poll := time.NewTicker(savePoll)
	defer poll.Stop()
	timeout := time.After(saveTimeout)
	for {
		select {
		case err := <-l.writing:
			l.finishWrite(err)
			return
		case <-poll.C:
			l.whileSaving()
		case <-timeout:
			l.saveErr = errSlowDisk
			return
		}
	}
}

func (l *ledger) finishWrite(err error) {
	l.writing = nil
	l.saveErr = err
	l.unsaved = l.unsaved || err != nil
}

func compareAddresses(a, b plan.Address) int {
	return cmp.Or(cmp.Compare(a.Link, b.Link), netipx.ComparePrefix(a.Prefix, b.Prefix))
}

func (l *ledger) warnings() (found []*problem.Problem) {
	if l.damage != nil {
		found = append(found, problem.Warning(problem.LedgerProblem,
			"%v; addresses that the agent added earlier now count as the system's own", l.damage))
	}
	if l.saveErr != nil {
		found = append(found, problem.Warning(problem.LedgerProblem, "cannot record the agent's addresses and sysctls: %v", l.saveErr))
	}
	return found
}
