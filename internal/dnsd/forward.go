package dnsd

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxUDPSize is the largest message that crosses any usual path unfragmented.
	maxUDPSize = 1232
	// patience is how long an upstream gets while there is another to try.
	patience = 1500 * time.Millisecond
	// A query gets this many times that in all, which ends within the 5 s that a stub resolver waits.
	patiencesPerQuery = 3
)

var errWrongReply = errors.New("the reply does not fit the query")

// resolve returns the first verdict on a referral that an upstream gives, without its EDNS record, or nil.
func (u *upstreams) resolve(ctx context.Context, r *referral, flags queryFlags) *dns.Msg {
	deadline := time.Now().Add(patiencesPerQuery * u.patience)
	servers := u.ordered(r.zone)
	for i, server := range servers {
		timeout := time.Until(deadline)
		if timeout <= 0 {
			break
		}
		if i < len(servers)-1 {
			timeout = min(timeout, u.patience)
		}
		asked := u.now()
		reply, err := u.ask(ctx, server, r.question, flags, timeout)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			u.markDead(server, asked, err)
			continue
		}
		u.markAlive(server)
		if reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError {
			reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
			return reply
		}
	}
	return nil
}

// ask returns one upstream's whole reply. Of the client's query it passes on
// only the question and flags: its id and EDNS options are for this hop.
func (u *upstreams) ask(ctx context.Context, server netip.AddrPort, question dns.Question, flags queryFlags, timeout time.Duration) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	query := &dns.Msg{Question: []dns.Question{question}}
	query.RecursionDesired = flags.recursionDesired
	query.CheckingDisabled = flags.checkingDisabled
	query.AuthenticatedData = flags.authenticatedData
	query.SetEdns0(maxUDPSize, flags.dnssecOK)

	udp := &dns.Client{Net: "udp", Timeout: timeout}
	tcp := &dns.Client{Net: "tcp", Timeout: timeout}
	reply, err := u.exchange(ctx, udp, server, query)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // it may predate EDNS
		query.Extra = nil
		reply, err = u.exchange(ctx, udp, server, query)
	}
	// A reply that comes with an error is unreadable: most likely too big, and cut.
	if reply != nil && (reply.Truncated || err != nil) {
		return u.exchange(ctx, tcp, server, query)
	}
	return reply, err
}

// exchange uses a fresh id and a fresh connected socket, so a forger must guess both.
func (u *upstreams) exchange(ctx context.Context, client *dns.Client, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	release := holdFlow(u.conntrack, conn.LocalAddr(), conn.RemoteAddr())
	defer release()
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)() // the library heeds only a context's deadline

	query.Id = dns.Id()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err == nil && !answers(reply, query.Question[0]):
		return nil, errWrongReply
	}
	return reply, err
}

func answers(reply *dns.Msg, asked dns.Question) bool {
	if len(reply.Question) != 1 { // servers leave it out of some errors
		return reply.Response && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError
	}
	q := reply.Question[0]
	return reply.Response && q.Qtype == asked.Qtype && q.Qclass == asked.Qclass && strings.EqualFold(q.Name, asked.Name)
}
