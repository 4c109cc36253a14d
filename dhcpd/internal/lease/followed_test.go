package lease

import (
	"fmt"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

func TestAFollowedHostWaitsForTheRulesExceptToRenew(t *testing.T) {
	w := newWorld(spec.IPv4)
	a := w.host(1)
	w.plan.Followed[a.MAC] = true
	w.reserve(a, v4(20))
	ask := Ask{Host: a, Addr: w.ask((*Book).Offer, Ask{Host: a}).Addr}

	w.book.Select(w.now, ask)
	w.sync()
	want(t, "the verdict once the lease is stored", w.book.Select(w.now, ask).Verdict, Wait)
	want(t, "the verdict after a reboot", w.book.Renew(w.now, ask).Verdict, Wait)
	want(t, "the verdict on a renewal", w.book.Renew(w.now, Ask{Host: a, Addr: ask.Addr, InUse: true}).Verdict, Grant)
	w.reconcile()
	want(t, "the verdict once the rules have it", w.book.Select(w.now, ask).Verdict, Grant)
}

func TestARuleCoversAnOldAddressUntilItsHostHasLeftIt(t *testing.T) {
	w := newWorld(spec.IPv4)
	a := w.host(1)
	w.plan.Followed[a.MAC] = true
	w.reserve(a, v4(20))
	w.boot(a, Client{})
	w.only(a, v4(20))
	w.reserve(a, v4(21))
	want(t, "the new address", w.boot(a, Client{}).Addr, v4(21))

	w.pass(time.Second)
	want(t, "what the rules cover", fmt.Sprint(w.ruled[a]), "[10.77.0.20 10.77.0.21]")
	w.only(a, v4(21))
	w.pass(time.Second)
	want(t, "what they cover once it has left", fmt.Sprint(w.ruled[a]), "[10.77.0.21]")
}
