package render

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	applied = pb.State_STATE_APPLIED
	pending = pb.State_STATE_PENDING
	failed  = pb.State_STATE_FAILED

	dbMoving = "pending: moves at its next renewal (AWAITING_RENEWAL), due in 5s at 12:00:05"
)

var view = View{Now: time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)}

func at(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(view.Now.Add(d)) }

func expect(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func moving() *pb.Status {
	return &pb.Status{
		Generation: 7,
		Uplink: &pb.UplinkStatus{
			State: applied, Interface: "wan0", PrimaryAddress: "203.0.113.10",
			Addresses: []string{"203.0.113.10/24", "203.0.113.11/32"},
		},
		Networks: []*pb.NetworkStatus{{
			Name: "app", State: applied, Interface: "lan0", Pool: &pb.PoolStatus{Size: 100, Used: 2},
			Effective: &pb.Network{Subnet: "10.0.0.0/24", Address: "10.0.0.1"},
		}},
		Reservations: []*pb.ReservationStatus{
			{
				Name: "db", State: pending, Reason: "AWAITING_RENEWAL", Message: "moves at its next renewal",
				Network: "app", EffectiveIp: "10.0.0.3", CurrentIp: "10.0.0.227", MoveDeadline: at(5 * time.Second),
			},
			{Name: "off", State: applied, Network: "app", EffectiveIp: "10.0.0.4"},
		},
		Forwards: []*pb.ForwardStatus{{Name: "db-ssh", State: applied, PublicIp: "203.0.113.10", TargetIp: "10.0.0.227"}},
	}
}

func moved() *pb.Status {
	s := moving()
	s.Converged = true
	s.Reservations[0] = &pb.ReservationStatus{Name: "db", State: applied, CurrentIp: "10.0.0.3"}
	return s
}

func TestStatus(t *testing.T) {
	s := moving()
	s.Networks[0].Pool.Conflicts = []*pb.AddressConflict{{Ip: "10.0.0.100", Reason: "ANSWERS_PROBE", Mac: "02:00:00:00:00:0c", Until: at(9 * time.Minute)}}
	s.Activity = &pb.Activity{DriftRepairs: 2, LastDrift: "the table was deleted", LastDriftTime: at(-90 * time.Second)}
	s.Warnings = []*pb.Warning{{Reason: "FOREIGN_DROP_POLICY", Message: "another table drops"}}
	withSpec := view
	withSpec.Spec = &pb.Spec{Forwards: []*pb.Forward{{Name: "db-ssh", PublicPort: "2023", PrivatePort: "22"}}}
	expect(t, withSpec.Status(s), `
pending, generation 7: 1 of 5 resources not applied (1 warning)

UPLINK  PRIMARY       OTHER ADDRESSES  STATE
wan0    203.0.113.10  203.0.113.11/32  applied

NETWORK  INTERFACE  SUBNET       GATEWAY   POOL        STATE
app      lan0       10.0.0.0/24  10.0.0.1  2/100 used  applied

RESERVATION  NETWORK  ADDRESS   HOLDS       STATE
db           app      10.0.0.3  10.0.0.227  `+dbMoving+`
off          app      10.0.0.4  -           applied

FORWARD  PROTOCOL  PUBLIC             TARGET         CONNECTIONS  STATE
db-ssh   both      203.0.113.10:2023  10.0.0.227:22  0            applied

set aside: 10.0.0.100 in app, used by 02:00:00:00:00:0c (ANSWERS_PROBE), tried again in 9m
drift: repaired 2 times, last 1m30s ago: the table was deleted
warning: another table drops (FOREIGN_DROP_POLICY)
`)
}

func TestHeadlines(t *testing.T) {
	expect(t, view.Status(&pb.Status{Reason: "NOT_CONFIGURED"}), "not configured: send a spec with \"gwagent apply -f FILE\"\n")
	expect(t, view.Status(&pb.Status{Reason: "SPEC_UNREADABLE", Message: "damaged"}), "failed: damaged (SPEC_UNREADABLE)\n")
	expect(t, view.Headline(moved()), "converged, generation 7\n")
	expect(t, View{Color: true}.Headline(moved()), "\x1b[32mconverged\x1b[0m, generation 7\n")
}

func TestTheFirstLineCountsTheWarnings(t *testing.T) {
	s := &pb.Status{Converged: true, Generation: 7}
	firstLine := func() string { return strings.SplitAfter(view.Status(s), "\n")[0] }
	expect(t, firstLine(), "converged, generation 7\n")
	s.Warnings = append(s.Warnings, &pb.Warning{})
	expect(t, firstLine(), "converged, generation 7 (1 warning)\n")
	s.Warnings = append(s.Warnings, &pb.Warning{})
	expect(t, firstLine(), "converged, generation 7 (2 warnings)\n")
	expect(t, view.Headline(s), "converged, generation 7\n")
}

func TestLongListsHideOnlyWhatIsApplied(t *testing.T) {
	s := &pb.Status{Generation: 1}
	for i := range 100 {
		s.Reservations = append(s.Reservations, &pb.ReservationStatus{Name: fmt.Sprint("r", i), State: applied})
		s.Forwards = append(s.Forwards, &pb.ForwardStatus{Name: fmt.Sprint("f", i), State: applied})
	}
	s.Forwards[99].State = failed
	s.Forwards[99].Reason = "CONFLICT"
	expect(t, view.Status(s), `
failed, generation 1: 1 of 200 resources not applied

100 reservations applied (--all lists them)

FORWARD  PROTOCOL  PUBLIC  TARGET  CONNECTIONS  STATE
f99      -         -       -       0            failed: CONFLICT
99 forwards applied (--all lists them)
`)
	if got := strings.Count(View{All: true}.Status(s), "  applied\n"); got != 199 {
		t.Errorf("with All, %d applied resources are listed", got)
	}
}

// A kind that lists leaves out could fail, and apply would still exit 0.
func TestEveryKindOfResourceIsListed(t *testing.T) {
	fields := new(pb.Status).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		s := &pb.Status{}
		if field.Message() == nil || field.Message().Fields().ByName("state") == nil {
			continue
		}
		item := s.ProtoReflect().Mutable(field)
		if field.IsList() {
			item = item.List().AppendMutable()
		}
		item.Message().Set(field.Message().Fields().ByName("state"), protoreflect.ValueOfEnum(failed.Number()))
		if Failures(s) != 1 {
			t.Errorf("lists lacks %s", field.Name())
		}
	}
}

func TestProgress(t *testing.T) {
	expect(t, view.Progress(nil, moving()), "reservations[db] "+dbMoving+"\n")
	expect(t, view.Progress(moving(), moving()), "")
	expect(t, view.Progress(moving(), moved()), "reservations[db] applied: holds 10.0.0.3\n")
	expect(t, view.Progress(moving(), &pb.Status{Generation: 8}), "reservations[db] removed\n")

	late := moving()
	late.Reservations[0].MoveDeadline = at(-3 * time.Second)
	expect(t, view.Progress(moving(), late), "reservations[db] pending: moves at its next renewal (AWAITING_RENEWAL), due 3s ago at 11:59:57\n")

	empty := &pb.Status{Reason: "NOT_CONFIGURED"}
	expect(t, view.Progress(nil, empty), view.Headline(empty))
	expect(t, view.Progress(empty, empty), "")
}

func TestBoardFitsItsHeight(t *testing.T) {
	s := moving()
	s.Uplink.State, s.Forwards[0].State = pending, pending
	const top = "pending, generation 7: 3 of 5 resources not applied\nuplink pending\n"
	expect(t, view.Board(s, 4), top+"reservations[db] "+dbMoving+"\nforwards[db-ssh] pending\n")
	expect(t, view.Board(s, 3), top+"and 2 more\n")
}

func TestChanges(t *testing.T) {
	changes := []*pb.Change{
		{Action: pb.ChangeAction_CHANGE_ACTION_CREATE, Path: "reservations[db]"},
		{Action: pb.ChangeAction_CHANGE_ACTION_UPDATE, Path: "networks[app]", Fields: []*pb.FieldChange{
			{Field: "dhcp.lease_time", OldValue: "1h", NewValue: "1d"}, {Field: "dhcp.mtu", NewValue: "1400"},
		}},
		{Action: pb.ChangeAction_CHANGE_ACTION_DELETE, Path: "forwards[web]"},
	}
	const listed = `
+ reservations[db]
~ networks[app]
    dhcp.lease_time: 1h -> 1d
    dhcp.mtu: (none) -> 1400
- forwards[web]
`
	expect(t, view.Plan(&pb.ApplyResponse{Changes: changes}), listed+"1 to add, 1 to change, 1 to remove\n")
	expect(t, view.Written(&pb.ApplyResponse{Generation: 8, Changes: changes}), listed+"generation 8: 1 added, 1 changed, 1 removed\n")
	expect(t, view.Plan(&pb.ApplyResponse{}), "no changes\n")
	expect(t, view.Written(&pb.ApplyResponse{Generation: 8}), "generation 8: no changes\n")
}

func TestViolations(t *testing.T) {
	expect(t, Violations([]*pb.Violation{
		{Reason: "CONFLICT", Path: "forwards[b].public_port", Value: "22", OtherPath: "forwards[a].public_port", Message: "is taken"},
		{Reason: "BAD_VALUE", Path: "uplink.mac", Value: "zz", Message: "zz is no MAC"},
	}), `
forwards[b].public_port: "22": is taken; see forwards[a].public_port (CONFLICT)
uplink.mac: zz is no MAC (BAD_VALUE)
`)
}

func TestLeases(t *testing.T) {
	expect(t, view.Leases(nil), "no leases\n")
	expect(t, view.Leases([]*pb.Lease{
		{Ip: "10.0.0.9", Mac: "02:00:00:00:00:0b", Network: "app", StartTime: at(-50 * time.Hour), ExpireTime: at(time.Hour)},
		{
			Ip: "10.0.0.227", Mac: "02:00:00:00:00:0a", Network: "app", Hostname: "ubuntu", Reservation: "db",
			StartTime: at(-61 * time.Minute), RenewTime: at(0), ExpireTime: at(59 * time.Second),
			Move: &pb.Move{To: "10.0.0.3", Reason: "AWAITING_RENEWAL", Message: "soon", Deadline: at(5 * time.Second)},
		},
	}), `
ADDRESS     MAC                NETWORK  HOSTNAME  RESERVATION  TAKEN     RENEWED  EXPIRES  MOVE
10.0.0.9    02:00:00:00:00:0b  app      -         -            2d2h ago  -        in 1h    -
10.0.0.227  02:00:00:00:00:0a  app      ubuntu    db           1h1m ago  0s ago   in 59s   to 10.0.0.3: soon (AWAITING_RENEWAL), due in 5s at 12:00:05
`)
}

func TestJSON(t *testing.T) {
	format := func(j JSON, m proto.Message) string {
		text, err := j.Format(m)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	expect(t, format(JSON{OneLine: true}, &pb.GetSpecResponse{}), `{"generation":"0","store_id":"","claims":[]}`+"\n")
	expect(t, format(JSON{Sparse: true}, &pb.Lease{Hostname: "é\x1b\u009b\U000e0041"}), `
{
  "hostname": "é\u001b\u009b\udb40\udc41"
}
`)
}

// poison puts text in every string of m, and an item in every list of messages.
func poison[M proto.Message](m M, text string) M {
	var fill func(protoreflect.Message)
	fill = func(m protoreflect.Message) {
		fields := m.Descriptor().Fields()
		for i := range fields.Len() {
			switch f := fields.Get(i); {
			case f.Kind() == protoreflect.StringKind && f.IsList():
				m.Mutable(f).List().Append(protoreflect.ValueOfString(text + "/"))
			case f.Kind() == protoreflect.StringKind:
				m.Set(f, protoreflect.ValueOfString(text+string(f.Name())))
			case f.Kind() == protoreflect.MessageKind && f.IsList():
				fill(m.Mutable(f).List().AppendMutable().Message())
			case f.Kind() == protoreflect.MessageKind && !f.IsMap():
				fill(m.Mutable(f).Message())
			}
		}
	}
	fill(m.ProtoReflect())
	return m
}

func TestControlCharactersAreSpelledOut(t *testing.T) {
	const text = "\x1b[2J\r\nforged\t\u009b\u202e\xff"
	expect(t, Line(text), `\x1b[2J\r\nforged\t\u009b\u202e`+"\ufffd")
	expect(t, Lines("a\a\nb"), "a\\a\nb")

	s := poison(&pb.Status{Activity: &pb.Activity{DriftRepairs: 1}}, text)
	all := View{Spec: poison(&pb.Spec{}, text)}.Status(s) + view.Progress(nil, s) + view.Settled(s, nil) +
		view.Leases([]*pb.Lease{poison(&pb.Lease{}, text)}) +
		view.Plan(poison(&pb.ApplyResponse{}, text)) + view.Written(poison(&pb.ApplyResponse{}, text)) +
		view.History([]*pb.Revision{poison(&pb.Revision{}, text)}) + view.HistoryInFull([]*pb.Revision{poison(&pb.Revision{}, text)}) +
		view.Flows(poison(&pb.ListFlowsResponse{}, text)) + view.Usage(poison(&pb.ListHostUsageResponse{}, text)) +
		Violations([]*pb.Violation{poison(&pb.Violation{}, text)})
	for line := range strings.SplitSeq(all, "\n") {
		if strings.HasPrefix(line, "forged") || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("unsafe line %q", line)
		}
	}
}

func TestTheBoardFitsANarrowTerminalAndLosesNoWord(t *testing.T) {
	narrow := view
	narrow.Width = 40
	board := narrow.Board(moving(), 24)
	for line := range strings.Lines(board) {
		if len(line)-1 > narrow.Width {
			t.Errorf("too long: %q", line)
		}
	}
	expect(t, strings.Join(strings.Fields(board), " "), strings.Join(strings.Fields(view.Board(moving(), 24)), " "))
}
