package machine

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAnUnreadableSpecIsLeftAloneUntilApply(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]damage{
		"empty":     editing(func([]byte) []byte { return nil }),
		"cut short": editing(func(b []byte) []byte { return b[:2*os.Getpagesize()+100] }),
		"all NULs":  editing(func(b []byte) []byte { return make([]byte, len(b)) }),
		// The spec that results would be valid.
		"one digit": editing(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("2023"), []byte("2025")) }),
		"from a newer version": func(t *testing.T, path string) {
			file, err := boltfile.Open(path, 2, boltfile.Loaders{2: func(boltfile.Record) error { return nil }})
			Check(t, err)
			defer file.Close()
			newer, err := proto.Marshal(WithUnknownField(SSHToA))
			Check(t, err)
			Check(t, file.Write([]boltfile.Record{{Key: binary.BigEndian.AppendUint64([]byte("forwards/"), 1<<20), Value: newer}}, nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start(t, SSHToA, &pb.Uplink{Addresses: []string{"203.0.113.11"}})
			a, b, x := gw.Host(MacA).At("10.77.0.20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
			store := gw.Spec().GetStoreId()
			kernel := gw.KernelState()
			path := filepath.Join(gw.StateDir, "spec.db")
			gw.Stop()
			spoil(t, path)
			damaged, err := os.ReadFile(path)
			Check(t, err)
			holdsTheDamage := func(path string) {
				t.Helper()
				content, err := os.ReadFile(path)
				Check(t, err)
				Equal(t, "whether "+path+" is as it was found", bytes.Equal(content, damaged), true)
			}

			gw.Start("--initial-spec", gw.File("initial.yaml", "uplink: {interface: wan0}"))
			Reads(t, "the reason", gw.Status().GetReason(), "SPEC_UNREADABLE")
			Equal(t, "converged", gw.Status().GetConverged(), false)
			_, err = gw.API.GetSpec(Patiently(t), &pb.GetSpecRequest{})
			Equal(t, "the code of GetSpec", status.Code(err), codes.FailedPrecondition)
			_, err = gw.API.Update(Patiently(t), Upserting(SSHToB))
			Equal(t, "the code of Update", status.Code(err), codes.FailedPrecondition)
			Equal(t, "the kernel", gw.KernelState(), kernel)
			a.Receives(x.ControlToA())
			holdsTheDamage(path)

			recovered := gw.Apply(SSHToB)
			if recovered.GetStoreId() == store {
				t.Error("the generations start again under the old store id")
			}
			b.Receives(x.ControlToB())
			Equal(t, "the addresses", gw.AddressLines(), []string{"lan0 10.77.0.1/24", "wan0 203.0.113.10/24"})
			aside, err := filepath.Glob(path + ".*.bad")
			Check(t, err)
			if len(aside) != 1 {
				t.Fatalf("the files set aside are %q, want one", aside)
			}
			holdsTheDamage(aside[0])

			gw.Agent.Kill()
			gw.Start()
			Equal(t, "the spec after a restart", gw.Spec().GetSpec(), NewSpec(SSHToB))
		})
	}
}

func TestTheInitialSpecAppliesOnlyToANewGateway(t *testing.T) {
	gw := NewGateway(t)
	invalid := gw.File("invalid.yaml", "uplink: {interface: wan0, addresses: [nonsense]}")
	Mentions(t, Spawn(t, gw.Lab.Gateway, gw.Daemon("--initial-spec", invalid)).Exits(1), invalid, "nonsense")

	initial := gw.File("initial.yaml", "uplink: {interface: wan0, addresses: [203.0.113.11]}")
	gw.Start("--initial-spec", initial)
	Equal(t, "the first status has converged", gw.Status().GetConverged(), true)
	Mentions(t, gw.Run("ip", "address"), "203.0.113.11")
	gw.Logs("caller=--initial-spec", "generation=1")

	gw.Apply(SSHToA)
	stored := gw.Spec()
	for _, file := range []string{initial, invalid, filepath.Join(gw.Dir, "gone.yaml")} {
		gw.Stop()
		gw.Start("--initial-spec", file)
		Equal(t, "the spec", gw.Spec(), stored)
	}
}
