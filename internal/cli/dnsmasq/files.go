package dnsmasq

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file finds dnsmasq's files and reads them in dnsmasq's order, since of two lines for one host the later wins.

var (
	lineEnd     = regexp.MustCompile(`\r\n?|\n`)
	editorsFile = regexp.MustCompile(`^\.|~$|^#.*#$`)

	errTooLarge = fmt.Errorf("the files are larger than the limit of %d MiB", spec.MaxBytes>>20)
)

// files is how far the reading has come.
type files struct {
	seen   map[string]bool // by path
	opened int
	bytes  int

	// These are read after the configuration.
	ethers, hostsFiles, nameFiles []include
	optionFiles                   []include
	dhcpRange                     place
	noEtcHosts                    bool
}

// include is an option that names a file or a directory.
type include struct {
	at       place
	path     string
	suffixes []string // of the files in a directory to leave out or, after a "*", to take
	setting  string   // if set, each line is a value of this setting, whatever it looks like
}

func (im *importer) readAll(inputs []Input) error {
	im.files.seen = map[string]bool{}
	for _, in := range inputs {
		if im.files.seen[in.Path] {
			continue
		}
		if in.Path != "" {
			im.files.seen[in.Path] = true
		}
		name := in.Name
		if len(inputs) == 1 {
			name = ""
		}
		if err := im.readFile(name, in, ""); err != nil {
			return fmt.Errorf("read %s: %w", in.Name, err)
		}
	}

	// Without a range, the input is only part of a configuration, and maybe far from its machine.
	if (im.files.dhcpRange != place{} || im.Full) && !im.files.noEtcHosts {
		im.files.nameFiles = slices.Insert(im.files.nameFiles, 0, include{at: im.files.dhcpRange, path: "/etc/hosts"})
	}
	slices.Reverse(im.files.hostsFiles)
	slices.Reverse(im.files.optionFiles)
	for _, later := range slices.Concat(im.files.ethers, im.files.hostsFiles, im.files.nameFiles, im.files.optionFiles) {
		if err := im.follow(later); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) readFile(name string, r io.Reader, setting string) error {
	utf8 := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(utf8, int64(spec.MaxBytes-im.files.bytes+1)))
	if err != nil {
		return err
	}
	im.files.bytes += len(text)
	if im.files.bytes > spec.MaxBytes {
		return errTooLarge
	}

	im.files.opened++
	at := place{file: name, order: im.files.opened}
	for _, line := range lineEnd.Split(string(text), -1) {
		at.line++
		if err := im.readLine(at, withoutComment(line), setting); err != nil {
			return err
		}
	}
	return nil
}

// follow reads what an option names. A file that cannot be read is a loss, and no error.
func (im *importer) follow(in include) error {
	name := path.Clean(in.path)
	if !path.IsAbs(name) {
		name = path.Join(im.Dir, name)
	}
	for _, file := range im.filesAt(name, in) {
		err := im.readNamed(file, in.setting)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			im.report(in.at, skipped, "%s cannot be read: %v", spec.Quote(file), cause.Err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// filesAt lists a directory in order, and takes anything else for a file.
func (im *importer) filesAt(name string, in include) (files []string) {
	if info, err := fs.Stat(im.Machine, withinMachine(name)); err != nil || !info.IsDir() {
		return []string{name}
	}
	entries, err := fs.ReadDir(im.Machine, withinMachine(name))
	if err != nil {
		im.report(in.at, skipped, "%s cannot be listed: %v", spec.Quote(name), err)
	}
	for _, entry := range entries {
		if !entry.IsDir() && in.takes(entry.Name()) {
			files = append(files, path.Join(name, entry.Name()))
		}
	}
	return files
}

// IsConfiguration reports whether Debian's dnsmasq reads a file of this name in /etc/dnsmasq.d.
func IsConfiguration(name string) bool {
	return include{suffixes: []string{".dpkg-dist", ".dpkg-old", ".dpkg-new"}}.takes(name)
}

func (in include) takes(file string) bool {
	var hasWanted, isWanted bool
	for _, suffix := range in.suffixes {
		wanted, isPattern := strings.CutPrefix(suffix, "*")
		switch {
		case wanted == "":
		case isPattern:
			hasWanted = true
			isWanted = isWanted || strings.HasSuffix(file, wanted)
		case strings.HasSuffix(file, suffix):
			return false
		}
	}
	return hasWanted == isWanted && !editorsFile.MatchString(file)
}

func (im *importer) readNamed(name, setting string) error {
	if im.files.seen[name] {
		return nil
	}
	im.files.seen[name] = true
	info, err := fs.Stat(im.Machine, withinMachine(name))
	if err != nil || !info.Mode().IsRegular() { // such as /dev/null, or a pipe that would never open
		return err
	}
	file, err := im.Machine.Open(withinMachine(name))
	if err != nil {
		return err
	}
	defer file.Close()
	return im.readFile(name, file, setting)
}

func withinMachine(absolute string) string { return path.Join(".", absolute) }
