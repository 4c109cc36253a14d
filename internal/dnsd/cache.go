package dnsd

import (
	"container/list"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// bytesPerAnswer is what the cache may hold on average. Most answers take a tenth of it.
	bytesPerAnswer = 1024

	maxAnswerTTL = 24 * time.Hour
	maxDenialTTL = time.Hour
)

// cacheKey is all that an upstream's answer depends on. It has the network, so that none can tell what another has asked.
type cacheKey struct {
	upstreams uint64 // their version
	zones     uint64 // the version in the query's view, which may be older than the upstreams'
	network   spec.Name
	name      string // canonical
	qtype     uint16
	flags     queryFlags
}

// queryFlags are those that are passed on to an upstream.
type queryFlags struct{ recursionDesired, checkingDisabled, authenticatedData, dnssecOK bool }

func flagsOf(query *dns.Msg) queryFlags {
	opt := query.IsEdns0()
	return queryFlags{query.RecursionDesired, query.CheckingDisabled, query.AuthenticatedData, opt != nil && opt.Do()}
}

// cache keeps the upstreams' answers, and drops the one that was used longest ago when it is full.
type cache struct {
	now     func() time.Time
	flights singleflight.Group

	mu        sync.Mutex
	size      int
	upstreams uint64 // the version that its answers are from
	entries   map[cacheKey]*list.Element
	byUse     list.List // of *cached, the latest first
	bytes     int
}

// cached does not change.
type cached struct {
	key             cacheKey
	packed          []byte
	stored, expires time.Time
}

func (e *cached) weight() int { return len(e.packed) + len(e.key.name) }

func newCache() *cache { return &cache{now: time.Now, entries: map[cacheKey]*list.Element{}} }

// resize takes how many answers may be kept.
func (c *cache) resize(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.size = size
	c.trim()
}

func (c *cache) trim() {
	for len(c.entries) > c.size || c.bytes > c.size*bytesPerAnswer {
		c.remove(c.byUse.Back())
	}
}

func (c *cache) remove(element *list.Element) {
	e := c.byUse.Remove(element).(*cached)
	delete(c.entries, e.key)
	c.bytes -= e.weight()
}

// get returns a copy of a kept answer, with what is left of its TTLs, or nil. Those TTLs are right until the time that it also returns.
func (c *cache) get(key cacheKey) (_ *dns.Msg, until time.Time) {
	now := c.now()
	e := c.use(key, now)
	if e == nil {
		return nil, time.Time{}
	}
	answer := new(dns.Msg)
	if err := answer.Unpack(e.packed); err != nil {
		return nil, time.Time{}
	}
	age := seconds(now.Sub(e.stored) + time.Second - 1) // rounded up, so that no client keeps it for longer
	for _, record := range recordsIn(answer) {
		record.Header().Ttl -= age
	}
	return answer, e.stored.Add(time.Duration(age) * time.Second)
}

func (c *cache) use(key cacheKey, now time.Time) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key.upstreams > c.upstreams {
		c.upstreams = key.upstreams
		c.entries = map[cacheKey]*list.Element{}
		c.byUse.Init()
		c.bytes = 0
	}
	element := c.entries[key]
	if element == nil {
		return nil
	}
	e := element.Value.(*cached)
	if !now.Before(e.expires) {
		c.remove(element)
		return nil
	}
	c.byUse.MoveToFront(element)
	return e
}

// fetch returns a copy of what ask returns, which may be nil, and keeps that. Calls with the same key share one ask.
func (c *cache) fetch(key cacheKey, ask func() *dns.Msg) *dns.Msg {
	shared, _, _ := c.flights.Do(fmt.Sprint(key), func() (any, error) {
		if answer, _ := c.get(key); answer != nil { // an identical query has just been answered
			return answer, nil
		}
		answer := ask()
		if answer != nil {
			c.put(key, answer)
		}
		return answer, nil
	})
	if answer := shared.(*dns.Msg); answer != nil {
		return answer.Copy()
	}
	return nil
}

func (c *cache) put(key cacheKey, answer *dns.Msg) {
	ttl := limitTTLs(answer, key.qtype)
	answer.Compress = true
	packed, err := answer.Pack()
	if ttl == 0 || err != nil {
		return
	}
	now := c.now()
	e := &cached{key: key, packed: slices.Clone(packed), stored: now, expires: now.Add(ttl)} // the clone has no spare room

	c.mu.Lock()
	defer c.mu.Unlock()
	if key.upstreams != c.upstreams || c.entries[key] != nil || e.weight() > c.size*bytesPerAnswer {
		return
	}
	c.entries[key] = c.byUse.PushFront(e)
	c.bytes += e.weight()
	c.trim()
}

// limitTTLs lowers an answer's TTLs to what may be believed, and returns how long it can be kept.
// A denial lasts as long as its SOA record says, and without one not at all (RFC 2308, section 5).
func limitTTLs(answer *dns.Msg, qtype uint16) time.Duration {
	least := seconds(maxAnswerTTL)
	for _, record := range recordsIn(answer) {
		header := record.Header()
		if int32(header.Ttl) < 0 { // RFC 2181, section 8
			header.Ttl = 0
		}
		header.Ttl = min(header.Ttl, seconds(maxAnswerTTL))
		least = min(least, header.Ttl)
	}
	for _, record := range answer.Ns {
		if soa, isDenial := record.(*dns.SOA); isDenial {
			soa.Hdr.Ttl = min(soa.Hdr.Ttl, soa.Minttl, seconds(maxDenialTTL))
			return time.Duration(min(least, soa.Hdr.Ttl)) * time.Second
		}
	}
	isAsked := func(record dns.RR) bool { return qtype == dns.TypeANY || record.Header().Rrtype == qtype }
	if answer.Rcode != dns.RcodeSuccess || !slices.ContainsFunc(answer.Answer, isAsked) {
		return 0
	}
	return time.Duration(least) * time.Second
}

func recordsIn(answer *dns.Msg) []dns.RR {
	return slices.Concat(answer.Answer, answer.Ns, answer.Extra)
}
