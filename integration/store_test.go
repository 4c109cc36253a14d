package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAnUnreadableSpecIsLeftAloneUntilApply(t *testing.T) {
	t.Parallel()
	rewrite := func(edit func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			content, err := os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, edit(content), 0))
		}
	}
	for name, damage := range map[string]func(t *testing.T, path string){
		"empty":     rewrite(func([]byte) []byte { return nil }),
		"cut short": rewrite(func(b []byte) []byte { return b[:3*os.Getpagesize()] }),
		"all NULs":  rewrite(func(b []byte) []byte { return make([]byte, len(b)) }),
		// The spec that results would be valid.
		"one digit": rewrite(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("2023"), []byte("2025")) }),
		"from a newer version": func(t *testing.T, path string) {
			file, err := boltfile.Open(path, 1, func(boltfile.Record) error { return nil })
			check(t, err)
			defer file.Close()
			newer, err := proto.Marshal(newSpec(withUnknownField(sshToA)))
			check(t, err)
			check(t, file.Write(boltfile.Record{Key: []byte("1 spec"), Value: newer}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t, sshToA, &pb.Uplink{Addresses: []string{"203.0.113.11"}})
			a, b, x := gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21"), gw.outside
			store, kernel, path := gw.spec().GetStoreId(), gw.kernelState(), filepath.Join(gw.stateDir, "spec.db")
			gw.stop()
			damage(t, path)
			damaged, err := os.ReadFile(path)
			check(t, err)
			holdsTheDamage := func(path string) {
				t.Helper()
				content, err := os.ReadFile(path)
				check(t, err)
				equal(t, "whether "+path+" is as it was found", bytes.Equal(content, damaged), true)
			}

			gw.start("--initial-spec", gw.file("initial.yaml", "uplink: {interface: wan0}"))
			reads(t, "the reason", gw.status().GetReason(), "SPEC_UNREADABLE")
			equal(t, "converged", gw.status().GetConverged(), false)
			_, err = gw.api.GetSpec(patiently(t), &pb.GetSpecRequest{})
			equal(t, "the code of GetSpec", status.Code(err), codes.FailedPrecondition)
			_, err = gw.api.Update(patiently(t), upserting(sshToB))
			equal(t, "the code of Update", status.Code(err), codes.FailedPrecondition)
			equal(t, "the kernel", gw.kernelState(), kernel)
			a.receives(x.controlToA())
			holdsTheDamage(path)

			recovered := gw.apply(sshToB)
			if recovered.GetStoreId() == store {
				t.Error("the generations start again under the old store id")
			}
			b.receives(x.controlToB())
			equal(t, "the addresses", gw.addressLines(), []string{"lan0 10.77.0.1/24", "wan0 203.0.113.10/24"})
			aside, err := filepath.Glob(path + ".*.bad")
			check(t, err)
			if len(aside) != 1 {
				t.Fatalf("the files set aside are %q, want one", aside)
			}
			holdsTheDamage(aside[0])

			gw.agent.kill()
			gw.start()
			equal(t, "the spec after a restart", gw.spec().GetSpec(), newSpec(sshToB))
		})
	}
}

func TestTheInitialSpecAppliesOnlyToANewGateway(t *testing.T) {
	gw := newGateway(t)
	invalid := gw.file("invalid.yaml", "uplink: {interface: wan0, addresses: [nonsense]}")
	mentions(t, spawn(t, gw.lab.Gateway, gw.daemon("--initial-spec", invalid)).exits(1), invalid, "nonsense")

	initial := gw.file("initial.yaml", "uplink: {interface: wan0, addresses: [203.0.113.11]}")
	gw.start("--initial-spec", initial)
	equal(t, "the first status has converged", gw.status().GetConverged(), true)
	mentions(t, gw.run("ip", "address"), "203.0.113.11")
	gw.logs("caller=--initial-spec", "generation=1")

	gw.apply(sshToA)
	stored := gw.spec()
	for _, file := range []string{initial, invalid, filepath.Join(gw.dir, "gone.yaml")} {
		gw.stop()
		gw.start("--initial-spec", file)
		equal(t, "the spec", gw.spec(), stored)
	}
}
