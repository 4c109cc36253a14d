// Package specfile reads and writes the API's Spec message as a YAML or JSON
// file. It follows the message's descriptor, so a new field needs no code here.
package specfile

import (
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Load reads a spec file and checks the spec. An error from the second step is
// spec.Violations.
func Load(r io.Reader) (*spec.Gateway, error) {
	src, err := Read(r)
	if err != nil {
		return nil, err
	}
	return spec.Parse(src)
}

// Read reads a YAML or JSON spec file, and keeps each value's text as written.
// It checks only the file's form. The error has a line for each problem.
//
// Where the file has aliases, parts of the result are shared: clone it before you change it.
func Read(r io.Reader) (*pb.Spec, error) { return ReadAndWarn(r, func(string) {}) }

// ReadAndWarn is Read, and also passes on a line for each key that has no value and so takes an open default.
func ReadAndWarn(r io.Reader, warn func(line string)) (*pb.Spec, error) {
	data, err := io.ReadAll(io.LimitReader(r, spec.MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read spec: %w", err)
	}
	if len(data) > spec.MaxBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", spec.MaxBytes>>20)
	}
	documents, err := parse(data)
	if err != nil {
		return nil, err
	}

	d := decoder{
		problems:  problems{reported: map[*yaml.Node]bool{}},
		warnings:  problems{reported: map[*yaml.Node]bool{}},
		expansion: expansion{decoded: map[nodeAsField]decoded{}},
	}
	out := &pb.Spec{}
	if len(documents) > 0 {
		d.message(documents[0].Content[0], out.ProtoReflect(), nil)
	}
	if len(documents) > 1 {
		d.report(documents[1], nil, "a second document starts here, but a file holds one spec")
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	if warnings := d.warnings.err(); warnings != nil {
		for line := range strings.SplitSeq(warnings.Error(), "\n") {
			warn(line)
		}
	}
	if proto.Size(out) > spec.MaxBytes {
		return nil, fmt.Errorf("the file expands to more than the limit of %d MiB", spec.MaxBytes>>20)
	}
	return out, nil
}
