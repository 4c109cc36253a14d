package mtls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// parser makes a value of the contents of some PEM files.
type parser[T any] func(contents [][]byte) (T, error)

func parseKeyPair(contents [][]byte) (tls.Certificate, error) {
	return tls.X509KeyPair(contents[0], contents[1])
}

func parseAuthorities(contents [][]byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(contents[0]) {
		return nil, errors.New("no PEM certificate found")
	}
	return pool, nil
}

func load[T any](parse parser[T], paths ...string) (T, error) {
	f := &followed[T]{parse: parse, paths: paths}
	_, err := f.refresh()
	return f.value, err
}

// followed is a value that follows its files. It compares their contents, since
// a rotation by symlink or by a copy that keeps times can fool anything less.
type followed[T any] struct {
	log   *slog.Logger
	parse parser[T]
	paths []string

	mu        sync.Mutex
	value     T
	contents  [][]byte // what value was made of
	complaint string   // the last one logged
}

func follow[T any](log *slog.Logger, parse parser[T], paths ...string) (*followed[T], error) {
	f := &followed[T]{log: log, parse: parse, paths: paths}
	_, err := f.refresh()
	return f, err
}

// current returns what the files hold now, or else the last good value.
func (f *followed[T]) current() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed, err := f.refresh()
	if changed {
		f.log.Info("reloaded TLS files", "files", f.paths)
	}
	if err == nil {
		f.complaint = ""
	} else if err.Error() != f.complaint {
		f.complaint = err.Error()
		f.log.Warn("keeping the last good TLS files", "error", err)
	}
	return f.value
}

func (f *followed[T]) refresh() (changed bool, err error) {
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = readPEM(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, f.contents, bytes.Equal) {
		return false, nil
	}
	value, err := f.parse(contents)
	if err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(f.paths, " and "), err)
	}
	f.value, f.contents = value, contents
	return true, nil
}

// readPEM refuses a half-written bundle, of which the parsers would take the first part.
func readPEM(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil && bytes.Count(data, []byte("-----BEGIN")) != bytes.Count(data, []byte("-----END")) {
		return nil, fmt.Errorf("%s: a PEM block is cut short", path)
	}
	return data, err
}
