package dhcpd

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/md5"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAHostnameBecomesOneLabel(t *testing.T) {
	for raw, want := range map[string]string{
		"web_01":                        "web-01",
		"Build Box":                     "build-box",
		"node\x00junk":                  "node",
		"db.example.com":                "db",
		"--a--b--":                      "a--b",
		"\x1b[2J\xff":                   "2j",
		"_":                             "",
		"LocalHost.localdomain":         "",
		strings.Repeat("a", 62) + " bc": strings.Repeat("a", 62),
	} {
		if got := cleanHostname(raw); got != want {
			t.Errorf("%q became %q, want %q", raw, got, want)
		}
	}
}

// checksumsHold checks a UDP packet as a receiver does: each sum comes to all ones.
func checksumsHold(p []byte) bool {
	allOnes := func(data []byte) bool {
		sum := 0
		for i, b := range data {
			sum += int(b) << (8 - i%2*8)
			if sum > 0xffff {
				sum -= 0xffff
			}
		}
		return sum == 0xffff
	}
	if isIPv6(p) {
		return allOnes(slices.Concat([]byte{0, p[6]}, p[4:6], p[8:])) && p[46]|p[47] != 0
	}
	pseudoHeader := slices.Concat(p[12:20], []byte{0, p[9]}, p[24:26])
	return allOnes(p[:20]) && allOnes(append(pseudoHeader, p[20:]...)) && p[26]|p[27] != 0
}

func TestChecksumsHoldAndAreNeverZero(t *testing.T) {
	for n := range 1 << 16 { // every sum there is
		payload := []byte{byte(n >> 8), byte(n), 0xff}[:2+n%2]
		sent := wire.Datagram{From: netip.AddrPortFrom(gatewayIP, 67), To: netip.AddrPortFrom(broadcast4, 68), Payload: payload}
		got, _ := wire.ParseUDP4(sent.Packet())
		if !checksumsHold(sent.Packet()) || got.From != sent.From || got.To != sent.To || !bytes.Equal(got.Payload, payload) {
			t.Fatalf("a bad packet: %x", sent.Packet())
		}
	}
}

func TestForceRenewIsSignedWithTheNonceOfTheACK(t *testing.T) {
	r := newRig(t, specWith())
	ack := only(t, r.deliver(message(dhcpv4.MessageTypeRequest, macA, asking("10.77.0.100"), nonceCapable)))
	given := ack.Options.Get(dhcpv4.OptionAuthentication)

	r.apply(specWith(reserve("db", macA, "10.77.0.20")))
	sent := r.pass(busyTick)
	sent = append(sent, r.pass(busyTick)...)
	force := only(t, sent)
	signed := force.Options.Get(dhcpv4.OptionAuthentication)

	if force.MessageType() != messageForceRenew || force.TransactionID != ack.TransactionID {
		t.Fatalf("want a FORCERENEW with the xid of the ACK, got %s", force.Summary())
	}
	if !bytes.HasPrefix(signed, []byte{3, 1, 0}) || given[11] != 1 || signed[11] != 2 || bytes.Compare(signed[3:11], given[3:11]) <= 0 {
		t.Errorf("option 90 is %x in the ACK, then %x", given, signed)
	}
	nonce, digest := given[12:], signed[12:]
	mac := hmac.New(md5.New, nonce)
	mac.Write(bytes.Replace(sent[0][wire.IPv4HeaderLen+wire.UDPHeaderLen:], digest, make([]byte, md5.Size), 1))
	if want := mac.Sum(nil); !bytes.Equal(digest, want) {
		t.Errorf("the digest is %x, want %x", digest, want)
	}
}

func only(t *testing.T, packets [][]byte) *dhcpv4.DHCPv4 {
	t.Helper()
	if len(packets) != 1 {
		t.Fatalf("the server sent %d packets, want 1", len(packets))
	}
	m, err := decode(packets[0])
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestASenderIsLimitedEachSecondAndAlone(t *testing.T) {
	r := newRig(t, specWith())
	answers := func(mac spec.MAC, messages int) (n int) {
		for range messages {
			n += len(r.deliver(message(dhcpv4.MessageTypeDiscover, mac)))
		}
		return n
	}
	got := []int{answers(macA, 1000), answers(macB, 1)}
	r.pass(time.Second)
	if got, want := append(got, answers(macA, 1)), []int{wire.MessagesPerSecond, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("the flooder, another host and the flooder a second later got %v answers, want %v", got, want)
	}
}

func TestAnOfferFollowsANAKOnlyAfterAPause(t *testing.T) {
	r := newRig(t, specWith())
	only(t, r.deliver(message(dhcpv4.MessageTypeRequest, macA, asking("10.77.0.100"))))
	r.apply(specWith(reserve("db", macA, "10.77.0.20")))
	r.deliver(message(dhcpv4.MessageTypeRequest, macA, holding("10.77.0.100")))

	if early := r.deliver(message(dhcpv4.MessageTypeDiscover, macA)); len(early) > 0 {
		t.Error("the offer came at once")
	}
	if offered := addr4(only(t, r.pass(nakPause)).YourIPAddr); offered != ip("10.77.0.20") {
		t.Errorf("offered %s", offered)
	}
}

func TestAHostIsNamedByItsFQDNIfItSendsNoHostName(t *testing.T) {
	for fqdn, want := range map[string]string{
		"\x05\x00\x00\x04web1\x07example\x03com\x00": "web1",
		"\x01\xff\xffweb1.example.com":               "web1",
		"\x05\x00\x00\x3fweb1":                       "",
		"\x05\x00\x00":                               "",
		"\x05":                                       "",
	} {
		m, err := decode(message(dhcpv4.MessageTypeRequest, macA, dhcpv4.WithGeneric(dhcpv4.OptionFQDN, []byte(fqdn))))
		check(t, err)
		equal(t, fmt.Sprintf("the name in %q", fqdn), hostname4(m), want)
	}
}

func TestAReplyIsNoLargerThanItsClientTakes(t *testing.T) {
	withRoutes := func(count int) *pb.Spec {
		source := specWith()
		for n := range count {
			source.Networks[0].Dhcp.Routes = append(source.Networks[0].Dhcp.Routes, &pb.Route{Destination: fmt.Sprintf("10.100.%d.0/24", n)})
		}
		return source
	}
	asks := dhcpv4.WithRequestedOptions(dhcpv4.OptionClasslessStaticRoute, dhcpv4.OptionDNSDomainSearchList, dhcpv4.OptionSubnetMask, dhcpv4.OptionRouter)
	id := dhcpv4.WithOption(dhcpv4.OptClientIdentifier(make([]byte, 19)))
	outcomes := map[bool]bool{}
	for routes := 0; routes <= 120; routes++ {
		for _, limit := range []uint16{0, 300, 576, 800, 1500} {
			r := newRig(t, withRoutes(routes))
			modifiers := []dhcpv4.Modifier{asks, id, nonceCapable, dhcpv4.WithGeneric(dhcpv4.OptionRapidCommit, nil)}
			if limit > 0 {
				modifiers = append(modifiers, dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(limit)))
			}
			sent := r.deliver(message(dhcpv4.MessageTypeDiscover, macA, modifiers...))
			reply := only(t, sent)
			whole := len(reply.ClasslessStaticRoute()) == routes+2 && reply.DomainSearch() != nil
			outcomes[whole] = true

			fits := len(sent[0]) <= max(minMessageSize, int(cmp.Or(limit, 1500)))
			hadRoom := limit == 0 || limit == 1500 || routes < 20
			if !fits || reply.Router() == nil || hadRoom && !whole || whole != (len(r.warnings()) == 0) {
				t.Fatalf("with %d routes and a limit of %d: %d bytes, the warnings %v, and\n%s", routes, limit, len(sent[0]), r.warnings(), reply.Summary())
			}
		}
	}
	equal(t, "the outcomes", len(outcomes), 2)
}
