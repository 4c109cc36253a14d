package lease

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// network is what the spec says about one scope.
type network struct {
	Plan
	Reserved map[spec.MAC]netip.Addr
	Withheld map[netip.Addr]bool
	Followed map[spec.MAC]bool
}

// world is all that surrounds a book: a disk, a dataplane and machines on a link.
type world struct {
	now   Instant
	book  *Book
	plans []*network
	plan  *network // the first of them

	// As the book was last told:
	reserved map[Reservation]bool
	withheld map[netip.Addr]bool
	followed map[Host]bool

	disk       map[netip.Addr]Record
	heard      map[Host]Record // the records on it that have no address
	diskFull   bool
	diskBehind bool // a write has failed since the last that succeeded
	onLink     func(netip.Addr) spec.MAC
	alsoOnLink map[netip.Addr]spec.MAC // a second machine that answers

	forwards map[Host]netip.Addr   // as the dataplane last installed them
	ruled    map[Host][]netip.Addr // likewise, what the rules take each followed host to be

	probes    []Probe
	writes    []Write
	nudges    []Nudge
	woken     []Host
	impostors []Impostor
}

var hour = spec.Timers{Lease: time.Hour, Renew: 30 * time.Second, Rebind: 2 * time.Minute, Settle: 10 * time.Minute}

// at is address n of the first test network, in either family.
func at(family spec.Family, n byte) netip.Addr { return inSubnet(family, 0, n) }

func inSubnet(family spec.Family, subnet, n byte) netip.Addr {
	if family == spec.IPv6 {
		return netip.AddrFrom16([16]byte{0: 0xfd, 1: 0x77, 7: subnet, 15: n})
	}
	return netip.AddrFrom4([4]byte{10, 77, subnet, n})
}

// addr is address n of a test plan's subnet.
func (p *network) addr(n byte) netip.Addr {
	bytes := p.Gateway.AsSlice()
	bytes[len(bytes)-1] = n
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func newPlan(scope Scope, subnet byte) *network {
	p := &network{
		Plan:     Plan{Scope: scope, Gateway: inSubnet(scope.Family, subnet, 1), Timers: hour, Enabled: true, Dynamic: true, Probe: true},
		Reserved: map[spec.MAC]netip.Addr{},
		Withheld: map[netip.Addr]bool{},
		Followed: map[spec.MAC]bool{},
	}
	p.Hosts = netipx.IPRangeFrom(p.addr(1), p.addr(254))
	p.Pool = netipx.IPRangeFrom(p.addr(100), p.addr(111))
	return p
}

// newWorld has the network "app", and any others.
func newWorld(family spec.Family, others ...*network) *world {
	w := &world{
		now:    Instant(time.Second),
		plan:   newPlan(Scope{"app", family}, 0),
		disk:   map[netip.Addr]Record{},
		heard:  map[Host]Record{},
		onLink: func(netip.Addr) spec.MAC { return spec.MAC{} },
	}
	w.plans = append([]*network{w.plan}, others...)
	w.restart()
	return w
}

func (w *world) host(n byte) Host { return Host{w.plan.Scope, spec.MAC{2, 0x77, 0, 0, 0, n}} }

func (w *world) restart() {
	w.book = NewBook(w.now, w.stored())
	w.diskBehind = false
	w.probes, w.writes, w.nudges, w.woken = nil, nil, nil, nil
	w.reserved, w.withheld, w.followed = nil, nil, nil
	w.configure()
	w.reconcile()
}

func (w *world) stored() []Record {
	return slices.AppendSeq(slices.Collect(maps.Values(w.disk)), maps.Values(w.heard))
}

// configure tells the book what has changed in the plans.
func (w *world) configure() {
	var change Change
	reserved := map[Reservation]bool{}
	withheld := map[netip.Addr]bool{}
	followed := map[Host]bool{}
	for _, p := range w.plans {
		change.Plans = append(change.Plans, p.Plan)
		for mac, addr := range p.Reserved {
			reserved[Reservation{Host{p.Scope, mac}, addr}] = true
			if p.Followed[mac] {
				followed[Host{p.Scope, mac}] = true
			}
		}
		maps.Copy(withheld, p.Withheld)
	}
	byAddr := func(a, b Reservation) int { return a.Addr.Compare(b.Addr) }
	change.Unreserve = onlyIn(w.reserved, reserved, byAddr)
	change.Reserve = onlyIn(reserved, w.reserved, byAddr)
	change.Unwithhold = onlyIn(w.withheld, withheld, netip.Addr.Compare)
	change.Withhold = onlyIn(withheld, w.withheld, netip.Addr.Compare)
	change.Unfollow = onlyIn(w.followed, followed, Host.Compare)
	change.Follow = onlyIn(followed, w.followed, Host.Compare)
	w.reserved, w.withheld, w.followed = reserved, withheld, followed
	maps.DeleteFunc(w.ruled, func(host Host, _ []netip.Addr) bool { return !followed[host] })
	w.book.Configure(w.now, change)
}

func onlyIn[K comparable](these, those map[K]bool, order func(a, b K) int) []K {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(these), order), func(key K) bool { return those[key] })
}

func (w *world) view() *View { return w.book.Publish() }

func (w *world) usage() *Usage { return w.view().Usages()[w.plan.Scope] }

// locate returns where the traffic of every reserved host should go.
func (w *world) locate() map[Host]netip.Addr {
	targets := map[Host]netip.Addr{}
	for r := range w.reserved {
		targets[r.Host] = w.view().Locate(r.Host, r.Addr)
	}
	return targets
}

func (w *world) collect() {
	work := w.book.TakeWork()
	// The book walks maps; sorted, a story replays the same.
	slices.SortFunc(work.Probes, func(a, b Probe) int { return a.Addr.Compare(b.Addr) })
	w.probes = append(w.probes, work.Probes...)
	w.writes = append(w.writes, work.Writes...)
	w.nudges = append(w.nudges, work.Nudges...)
	w.woken = append(w.woken, work.Wake...)
	w.impostors = append(w.impostors, work.Impostors...)
}

func (w *world) reconcile() {
	vacancies := w.book.Vacancies()
	arrivals := w.book.Arrivals()
	w.forwards = w.locate()
	w.ruled = map[Host][]netip.Addr{}
	for host := range w.followed {
		w.ruled[host] = w.view().AddressesOf(host, w.book.reserved[host])
	}
	w.book.Cleared(vacancies)
	w.book.Admitted(arrivals)
}

func (w *world) sync() { w.startSync()() }

// startSync takes the writes that are queued, and returns what tells the book of them.
func (w *world) startSync() (finish func()) {
	w.collect()
	writes := w.writes
	w.writes = nil
	ok := !w.diskFull
	if ok && w.diskBehind {
		clear(w.disk)
		clear(w.heard)
		for _, r := range w.book.Records() {
			w.write(Write{Record: r})
		}
	}
	w.diskBehind = !ok
	for _, write := range writes {
		if ok {
			w.write(write)
		}
	}
	return func() { w.book.Stored(w.now, writes, ok) }
}

func (w *world) write(write Write) {
	switch hasAddress := write.Addr.IsValid(); {
	case hasAddress && write.Delete:
		delete(w.disk, write.Addr)
	case hasAddress:
		w.disk[write.Addr] = write.Record
	case write.Delete:
		delete(w.heard, write.Host)
	default:
		w.heard[write.Host] = write.Record
	}
}

func (w *world) answerProbes() {
	w.collect()
	probes := w.probes
	w.probes = nil
	for _, p := range probes {
		answers := Answers{Sent: true}
		for _, mac := range []spec.MAC{w.onLink(p.Addr), w.alsoOnLink[p.Addr]} {
			switch mac {
			case spec.MAC{}, p.Ignore:
			case p.Expected:
				answers.Expected = true
			default:
				answers.Other = mac
			}
		}
		w.book.Probed(w.now, p, answers)
	}
}

// settle does all the work that is outstanding.
func (w *world) settle() {
	w.answerProbes()
	w.sync()
	w.reconcile()
	w.collect()
}

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	w.book.Tick(w.now)
	w.settle()
}

// ask puts a message to the book until it no longer has to wait.
func (w *world) ask(message func(*Book, Instant, Ask) Answer, ask Ask) Answer {
	answer := message(w.book, w.now, ask)
	for tries := 0; answer.Verdict == Wait && tries < 20; tries++ {
		w.settle()
		answer = message(w.book, w.now, ask)
	}
	return answer
}
