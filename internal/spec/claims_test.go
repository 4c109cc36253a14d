package spec_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// claiming reads claims that are written "PATH OWNER UID", with " adopt" after one that does.
func claiming(texts ...string) (claims []*pb.Claim) {
	for _, text := range texts {
		words := strings.Split(text, " ")
		claims = append(claims, &pb.Claim{Path: words[0], Owner: words[1], Uid: words[2], Adopt: len(words) > 3})
	}
	return claims
}

func claimsOf(g *spec.Gateway) string {
	var texts []string
	for _, c := range g.ClaimMessages() {
		texts = append(texts, fmt.Sprint(c.GetPath(), " ", c.GetOwner(), " ", c.GetUid()))
	}
	return strings.Join(texts, ", ")
}

func updated(t *testing.T, g *spec.Gateway, req *pb.UpdateRequest) *spec.Gateway {
	t.Helper()
	delta, err := g.UpdateAsAsked(req)
	if err != nil {
		t.Fatal(err)
	}
	return delta.New
}

func TestWhoMayWriteAClaimedResource(t *testing.T) {
	const (
		ours = "forwards[ssh] prod 1"
		web  = "{name: web, public_port: 80, reservation: db}"
	)
	upsert := message(t, list("forwards", ssh))
	remove := &pb.ResourceNames{Forwards: []string{"SSH"}}
	current := updated(t, gateway(t, withForwards(web)), &pb.UpdateRequest{Upsert: upsert, Claims: claiming(ours)})

	for _, test := range []struct {
		name     string
		req      *pb.UpdateRequest
		refusal  string
		claims   string
		forwards int
	}{
		{"a repeat", &pb.UpdateRequest{Upsert: upsert, Claims: claiming(ours)}, "", ours, 2},
		{"the same owner", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[SSH] prod 2")}, "", "forwards[ssh] prod 2", 2},
		{"another owner", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[ssh] test 1")}, "CLAIMED forwards[ssh]", "", 0},
		{"one who adopts", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[ssh] test 1 adopt")}, "", "forwards[ssh] test 1", 2},
		{"what is unclaimed", &pb.UpdateRequest{Upsert: message(t, list("forwards", web)), Claims: claiming("forwards[web] prod 2")}, "CLAIMED forwards[web]", "", 0},
		{"a section that is there", &pb.UpdateRequest{Upsert: message(t, uplink), Claims: claiming("uplink prod 2")}, "CLAIMED uplink", "", 0},
		{"a section that is not", &pb.UpdateRequest{Upsert: message(t, "nat: {}"), Claims: claiming("nat prod 2")}, "", ours + ", nat prod 2", 2},
		{"no claim", &pb.UpdateRequest{Upsert: message(t, "forwards: [{name: ssh, public_port: 1, reservation: db}]")}, "", ours, 2},
		{"a change of networks", &pb.UpdateRequest{Upsert: message(t, "networks: [{name: app, interface: lan0, subnet: 10.77.0.0/16}]")}, "", ours, 2},
		{"a deletion", &pb.UpdateRequest{Delete: remove, Claims: claiming(ours)}, "", "", 1},
		{"one with a stale uid", &pb.UpdateRequest{Delete: remove, Claims: claiming("forwards[ssh] prod 0")}, "", ours, 2},
		{"one by another owner", &pb.UpdateRequest{Delete: remove, Claims: claiming("forwards[ssh] test 1")}, "", ours, 2},
		{"one that adopts", &pb.UpdateRequest{Delete: remove, Claims: claiming("forwards[ssh] test 0 adopt")}, "", "", 1},
		{"one without a claim", &pb.UpdateRequest{Delete: remove}, "", "", 1},
		{"a claim on what is not written", &pb.UpdateRequest{Claims: claiming(ours)}, "BAD_VALUE claims[0].path", "", 0},
		{"two claims", &pb.UpdateRequest{Upsert: upsert, Claims: claiming(ours, ours)}, "BAD_VALUE claims[1].path", "", 0},
		{"a path to a field", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[ssh].name prod 1")}, "BAD_VALUE claims[0].path", "", 0},
		{"no owner", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[ssh]  1")}, "BAD_VALUE claims[0].owner", "", 0},
		{"a control character", &pb.UpdateRequest{Upsert: upsert, Claims: claiming("forwards[ssh] prod \x1b[2J")}, "BAD_VALUE claims[0].uid", "", 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			delta, err := current.UpdateAsAsked(test.req)
			if test.refusal != "" {
				checkViolations(t, err, test.refusal)
				return
			}
			checkViolations(t, err)
			prints(t, claimsOf(delta.New), test.claims)
			prints(t, delta.New.Forwards().Len(), fmt.Sprint(test.forwards))
			prints(t, claimsOf(current), ours)
		})
	}
}

func TestAClaimEndsOnlyWithItsResource(t *testing.T) {
	first := updated(t, gateway(t, withReservations(db)), &pb.UpdateRequest{
		Upsert: message(t, list("forwards", ssh)+"nat: {}\n"+list("reservations", db)),
		Claims: claiming("reservations[db] prod 1 adopt", "forwards[ssh] prod 2", "nat prod 3"),
	})
	applied, err := first.Apply(message(t, withReservations(db)))
	checkViolations(t, err)
	prints(t, claimsOf(applied.New), "reservations[db] prod 1")

	adopted := updated(t, applied.New, &pb.UpdateRequest{Upsert: message(t, list("reservations", db)), Claims: claiming("reservations[db] test 4 adopt")})
	back, err := adopted.Become(first)
	checkViolations(t, err)
	prints(t, claimsOf(back.New), claimsOf(first))
	back.KeepClaims()
	prints(t, claimsOf(back.New), "reservations[db] test 4, forwards[ssh] prod 2, nat prod 3")
}

func TestAPreferredPinIsTakenIfItCanBeHad(t *testing.T) {
	current := gateway(t, withReservations(db))
	upsert := message(t, "reservations: [{name: web, network: app, mac: 02:77:00:00:00:0b}]")
	pin := spec.Pin{Reservation: "web", Family: spec.IPv4}
	preferring := func(g *spec.Gateway, ip string) *spec.Gateway {
		return updated(t, g, &pb.UpdateRequest{Upsert: upsert, PreferredPins: []*pb.PreferredPin{{Reservation: "Web", Ip: ip}}})
	}
	for ip, isTaken := range map[string]bool{"10.77.0.9": true, "10.77.0.20": false, "10.77.0.1": false, "10.78.0.9": false, "fd77::9": false} {
		if got := preferring(current, ip).Pinned(pin); (got == netip.MustParseAddr(ip)) != isTaken || got.IsValid() != isTaken {
			t.Errorf("preferring %s pins %s", ip, got)
		}
	}
	prints(t, preferring(preferring(current, "10.77.0.9"), "10.77.0.8").Pinned(pin), "10.77.0.9")
}
