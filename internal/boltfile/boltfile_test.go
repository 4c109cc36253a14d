package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

const count = 200

func written(t *testing.T) (path string, content []byte) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "test.db")
	file := Blank(path, 1)
	var records []Record
	for i := range count {
		records = append(records, Record{fmt.Appendf(nil, "key %03d", i), fmt.Appendf(nil, "value %0100d", i)})
	}
	if err := errors.Join(file.Write(records...), file.Close()); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return path, content
}

func load(path string, version int) (values []string, err error) {
	file, err := Open(path, version, func(r Record) error {
		values = append(values, string(r.Value))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, file.Close()
}

func TestRecordsReadBackInKeyOrder(t *testing.T) {
	path, _ := written(t)
	values, err := load(path, 1)
	if err != nil || len(values) != count || values[7] != fmt.Sprintf("value %0100d", 7) {
		t.Fatalf("got %d values and %v", len(values), err)
	}
}

func TestDamageIsReportedAndTheFileIsLeftAlone(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"empty":          func([]byte) []byte { return nil },
		"cut to a byte":  func(b []byte) []byte { return b[:1] },
		"cut to 2 pages": func(b []byte) []byte { return b[:2*os.Getpagesize()] },
		"cut short":      func(b []byte) []byte { kept, _, _ := bytes.Cut(b, []byte("key 150")); return kept },
		"all NULs":       func(b []byte) []byte { return make([]byte, len(b)) },
		"text":           func([]byte) []byte { return bytes.Repeat([]byte("not a database\n"), 5000) },
		"NUL pages":      func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b },
		"a changed byte": func(b []byte) []byte { return bytes.Replace(b, []byte("value 0"), []byte("value 1"), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			path, content := written(t)
			damaged := damage(content)
			if err := os.WriteFile(path, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := load(path, 1); !errors.Is(err, ErrUnreadable) {
				t.Fatalf("got %v, want ErrUnreadable", err)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(after, damaged) {
				t.Error("reading changed the file")
			}

			blank := Blank(path, 1)
			if err := errors.Join(blank.Write(Record{[]byte("k"), []byte("v")}), blank.Close()); err != nil {
				t.Fatal(err)
			}
			aside, _ := filepath.Glob(path + ".*.bad")
			if len(aside) != 1 {
				t.Fatalf("set aside: %v", aside)
			}
			if kept, _ := os.ReadFile(aside[0]); !bytes.Equal(kept, damaged) {
				t.Error("the file that was set aside is not the damaged one")
			}
			if values, err := load(path, 1); err != nil || len(values) != 1 {
				t.Errorf("the new file holds %v: %v", values, err)
			}
		})
	}
}

func TestAnotherFormatIsUnreadable(t *testing.T) {
	path, _ := written(t)
	if _, err := load(path, 2); !errors.Is(err, ErrUnreadable) {
		t.Fatalf("got %v, want ErrUnreadable", err)
	}
}
