//go:build releases && record

package machine

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var recordedRelease = flag.String("record", "", "the release whose state to record")

// This is `make record-release`. It gives a release's agent a history, and keeps what it stored.
func TestRecordARelease(t *testing.T) {
	gw := NewGateway(t)
	addEverythingsLinks(gw)
	gw.Program = installRelease(gw, *recordedRelease)
	gw.Start()

	// Its host has a lease before the reservation "Web" exists, so that pin is one that no agent would choose again.
	spec := everything(t)
	gw.ApplySpec(&pb.Spec{Uplink: spec.GetUplink(), Networks: spec.GetNetworks()})
	b := gw.Host(MacB)
	b.Script().Take(IP("10.77.0.150"))
	leaseAny6(b)

	// "asleep" has no lease, and its pins are second choices. Only the store can tell them.
	first := &pb.Reservation{Name: "first", Network: "app", Mac: "02:77:00:00:00:0f"}
	spec.Reservations = append([]*pb.Reservation{first}, spec.GetReservations()...)
	for n := range 200 {
		spec.Forwards = append(spec.Forwards, &pb.Forward{Name: fmt.Sprint("many", n), PublicPort: fmt.Sprint(3000 + n), Reservation: "db"})
	}
	gw.ApplySpec(spec)
	gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Reservations: []string{"first"}}})

	// These leave records of forwards that are not full, and one that was written again.
	gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{"many10", "many11"}}})
	gw.Update(Upserting(&pb.Forward{Name: "many130", Protocol: "udp", PublicPort: "3130", PrivateIp: "10.77.0.30"}))

	a := gw.Host(MacA)
	a.Script().Take(IP("10.77.0.20"))
	a.Lease6("fd77::20")
	c := gw.Host(MacC)
	c.Script().Lease(lab.Requested(IP("10.77.0.120")), dhcpv4.WithOption(dhcpv4.OptHostName("laptop")))
	leaseAny6(c)

	r := &recording{gw.Spec(), gw.Status(), &pb.ListLeasesResponse{Leases: gw.LeasesIn("")}}
	Equal(t, "the number of leases", len(r.leases.GetLeases()), 6)
	gw.Stop()
	for name, message := range r.files() {
		writeRecorded(t, name, []byte(protojson.Format(message)))
	}
	for _, name := range stateFiles {
		content, err := os.ReadFile(filepath.Join(gw.StateDir, name))
		Check(t, err)
		writeRecorded(t, name, content)
	}
}

// leaseAny6 takes whichever IPv6 address is advertised.
func leaseAny6(h *Host) {
	h.T.Helper()
	offered := h.Exchange6(Message6(Solicit)).Options.OneIANA().Options.OneAddress()
	h.Lease6(offered.IPv6Addr.String())
}

func writeRecorded(t *testing.T, name string, content []byte) {
	t.Helper()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(content)
	Check(t, err)
	Check(t, packer.Close())
	Check(t, os.WriteFile(filepath.Join(releasesDir, *recordedRelease, name+".gz"), packed.Bytes(), 0o644))
}
