package leasedb

import (
	"encoding/hex"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

var (
	ip    = netip.MustParseAddr
	epoch = time.Unix(1e9, 0)

	everyField = lease.Record{
		Host:   lease.Host{Scope: lease.Scope{Network: "app", Family: spec.IPv6}, MAC: spec.MAC{2, 1, 2, 3, 4, 5}},
		Client: lease.Client{Hostname: "web", Server: [4]byte{10, 77, 0, 1}, XID: 0xdeadbeef, IgnoresT1: true, Direct: true, Nonce: lease.Nonce{1, 15: 2}},
		Addr:   ip("fd77::20"), Since: lease.Instant(-time.Hour), Term: 24 * time.Hour, Serial: 9,
	}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func none() []lease.Record { return nil }

// reopened commits writes under one wall clock, and returns what a process with another reads.
func reopened(t *testing.T, dir string, written, read time.Time, writes ...lease.Write) []lease.Record {
	t.Helper()
	file, _, _ := Open(dir, func() time.Time { return written })
	check(t, file.Commit(writes, none))
	check(t, file.Close())

	file, records, err := Open(dir, func() time.Time { return read })
	check(t, err)
	check(t, file.Close())
	return records
}

func TestTheFileKeepsEveryField(t *testing.T) {
	dir := t.TempDir()
	gone := lease.Record{Addr: ip("10.77.0.9")}
	heard := lease.Record{Host: everyField.In(spec.IPv4)}
	records := reopened(t, dir, epoch, epoch,
		lease.Write{Record: gone}, lease.Write{Record: everyField}, lease.Write{Record: heard}, lease.Write{Record: gone, Delete: true})
	if want := []lease.Record{heard, everyField}; !slices.Equal(records, want) {
		t.Errorf("read %+v, want %+v", records, want)
	}

	info, err := os.Stat(filepath.Join(dir, FileName))
	check(t, err)
	if mode := info.Mode().Perm(); mode != 0o600 {
		t.Errorf("a file with nonces in it has mode %o", mode)
	}
}

func TestARecordHasTheDocumentedLayout(t *testing.T) {
	const want = "0000000000000009" + "020102030405" + "0de0b36d76ab6000" + "00015180" + "deadbeef" + "0a4d0001" + "03" +
		"01000000000000000000000000000002" + "03" + "617070" + "776562"
	if got := hex.EncodeToString(encode(everyField, epoch)); got != want {
		t.Errorf("encoded as\n%s, want\n%s", got, want)
	}
}

// The book never sees the wall clock, so a step can only reach it through the file.
func TestNoClockStepFreesALiveHostsAddress(t *testing.T) {
	addr := ip("10.77.0.100")
	plan := lease.Plan{
		Scope: lease.Scope{Network: "app", Family: spec.IPv4}, Gateway: ip("10.77.0.1"),
		Hosts: netipx.MustParseIPRange("10.77.0.1-10.77.0.254"), Pool: netipx.IPRangeFrom(addr, addr),
		Timers: spec.Timers{Lease: time.Hour}, Enabled: true, Dynamic: true,
	}
	held := lease.Record{Host: lease.Host{Scope: plan.Scope, MAC: spec.MAC{2, 5: 1}}, Addr: addr, Term: time.Hour}
	newcomer := lease.Ask{Host: lease.Host{Scope: plan.Scope, MAC: spec.MAC{2, 5: 2}}}

	for _, step := range []time.Duration{72 * time.Hour, -72 * time.Hour} {
		start := lease.Instant(time.Second)
		book := lease.NewBook(start, reopened(t, t.TempDir(), epoch, epoch.Add(step), lease.Write{Record: held}))
		book.Configure(start, lease.Change{Plans: []lease.Plan{plan}})
		offerAfter := func(d time.Duration) netip.Addr {
			book.Tick(start.Add(d))
			book.Cleared(book.Vacancies())
			return book.Offer(start.Add(d), newcomer).Addr
		}
		if offered := offerAfter(59 * time.Minute); offered.IsValid() {
			t.Errorf("after a step of %s, %s is offered within its lease", step, offered)
		}
		if offered := offerAfter(61 * time.Minute); offered != addr {
			t.Errorf("after a step of %s, the offer once the lease is over is %s", step, offered)
		}
	}
}

func TestTheFirstCommitAfterAFailureStoresEverything(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	check(t, os.Mkdir(dir, 0o700))
	clock := func() time.Time { return epoch }
	file, _, _ := Open(dir, clock)
	gone := lease.Record{Addr: ip("10.77.0.9")}
	check(t, file.Commit([]lease.Write{{Record: gone}}, none))

	check(t, os.Rename(dir, dir+".away"))
	if file.Commit([]lease.Write{{Record: gone, Delete: true}, {Record: everyField}}, none) == nil {
		t.Fatal("a commit without a directory succeeded")
	}
	check(t, os.Rename(dir+".away", dir))
	file.failedAt = file.failedAt.Add(-retryInterval)
	check(t, file.Commit(nil, func() []lease.Record { return []lease.Record{everyField} }))
	check(t, file.Close())

	_, records, err := Open(dir, clock)
	check(t, err)
	if !slices.Equal(records, []lease.Record{everyField}) {
		t.Errorf("read %+v, want %+v", records, everyField)
	}
}
