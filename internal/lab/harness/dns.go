package harness

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
)

// ServeDNS starts a resolver for which every name has the peer's address, and nothing may be cached.
func (h *Host) ServeDNS(address netip.Addr) {
	h.T.Helper()
	h.ServeZone(address, "@ 0 A "+lab.Peer.String())
}

// ServeZone starts a resolver that answers every query with one record, in which "@" is the name that was asked for.
func (h *Host) ServeZone(address netip.Addr, record string) {
	h.T.Helper()
	conn, err := h.ListenPacket("udp", netip.AddrPortFrom(address, 53).String())
	Check(h.T, err)
	h.T.Cleanup(func() { conn.Close() })
	model, err := dns.NewRR(strings.Replace(record, "@", ".", 1))
	Check(h.T, err)
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{dns.Copy(model)}
		reply.Answer[0].Header().Name = query.Question[0].Name
		_ = w.WriteMsg(reply) // the asker notices
	}
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(answer)) //nolint:errcheck // It ends when conn closes.
}

// Resolve asks a DNS server for the IPv4 addresses of a name.
func (h *Host) Resolve(server netip.Addr, name string) []string {
	h.T.Helper()
	return h.LookUp(UDP, server, name, dns.TypeA)
}

// LookUp asks a DNS server for the records of one type, and returns the first field of each.
func (h *Host) LookUp(protocol lab.Protocol, server netip.Addr, name string, kind uint16) (values []string) {
	h.T.Helper()
	for _, record := range h.Ask(protocol, server, name, kind).Answer {
		values = append(values, dns.Field(record, 1))
	}
	return values
}

// Ask returns a DNS server's whole reply.
func (h *Host) Ask(protocol lab.Protocol, server netip.Addr, name string, kind uint16) *dns.Msg {
	h.T.Helper()
	conn, err := h.Dial(Patiently(h.T), protocol.String(), netip.AddrPortFrom(server, 53).String())
	Check(h.T, err)
	defer conn.Close()
	client := dns.Client{Timeout: *Patience}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	Check(h.T, err)
	return reply
}
