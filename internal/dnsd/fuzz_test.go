package dnsd

import (
	"testing"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

// FuzzQuery holds the server's own decoder to the library's, and its replies to their queries.
func FuzzQuery(f *testing.F) {
	for _, name := range []string{"db.priv.", "db.", "www.example.org.", "x.apps.priv.", "20.0.2.10.in-addr.arpa.", "localhost.", "a.corp.example."} {
		f.Add(must(query(name, dns.TypeA).Pack()))
		f.Add(must(query(name, dns.TypeANY).SetEdns0(4096, true).Pack()))
	}
	views := siteViews(f)

	f.Fuzz(func(t *testing.T, packet []byte) {
		q, rcode := decodeQuery(packet)
		if q == nil {
			return
		}
		reply := new(dns.Msg).SetRcode(q, rcode)
		var whole dns.Msg
		if rcode == dns.RcodeSuccess {
			if whole.Unpack(packet) == nil && whole.Question[0] != q.Question[0] {
				t.Errorf("the question is %v, but the library reads %v", q.Question, whole.Question)
			}
			views[q.Id%3].resolve(reply, q.Question[0])
		}
		encoded := encodeReply(reply, q, spec.UDP)
		if err := whole.Unpack(encoded); err != nil || whole.Id != q.Id || !whole.Response || len(encoded) > maxUDPSize {
			t.Errorf("the reply has %d bytes, and reads as %v: %v", len(encoded), &whole, err)
		}
	})
}
