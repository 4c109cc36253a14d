package dataplane

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Report is what a pass found. Its lists are parallel to the gateway's.
type Report struct {
	Uplink     UplinkReport
	Networks   []NetworkReport
	StaticNATs []TranslationReport
	Rules      *Problem // of all of them
	Warnings   []*Problem

	InForce      bool     // the table, the sysctls and the live flows all follow the policy
	Drift        []string // outside changes that the pass undid
	Commits      int
	ScannedFlows bool

	gateway  *spec.Gateway
	forwards forwardsReport
	policy   *ruleset.Policy
	machine  *machine
	foreign  []nft.DropPolicy

	adviceOnce sync.Once
	advice     []*Problem
}

// UplinkReport is the state of the public link.
type UplinkReport struct {
	Problem   *Problem
	Link      Link
	Primary   netip.Addr
	Addresses []netip.Addr
}

// NetworkReport is the state of one network.
type NetworkReport struct {
	Problem *Problem
	Link    Link
	Pool    []netip.Addr // the public addresses that hosts leave from
	Ready   bool         // the link is up and has the gateway's address, so hosts can be served
	IPv6    bool         // and over IPv6 too
}

// TranslationReport is the state of one forward or static NAT.
type TranslationReport struct {
	Problem        *Problem
	Public, Target netip.Addr
}

// Problem is why a resource is not applied, or a warning.
type Problem struct {
	Reason  Reason
	Message string
	Failed  bool // rather than pending

	// A conflict with the machine names the field to blame. A write that would cause one is refused.
	field, value string
}

// Reason is a stable name for a problem.
type Reason string

// Reasons for which a resource is pending.
const (
	LinkAbsent      Reason = "LINK_ABSENT"
	LinkDown        Reason = "LINK_DOWN"
	NoPublicAddress Reason = "NO_PUBLIC_ADDRESS"
	NetworkNotReady Reason = "NETWORK_NOT_READY"
	TargetHeld      Reason = "TARGET_HELD"
)

// Reasons for which a resource has failed.
const (
	LinkAmbiguous   Reason = "LINK_AMBIGUOUS"
	LinkInUse       Reason = "LINK_IN_USE"
	SubnetOverlap   Reason = "SUBNET_OVERLAP"
	PortConflict    Reason = "PORT_CONFLICT"
	ShadowsListener Reason = "SHADOWS_LISTENER"
	ShadowsAPI      Reason = "SHADOWS_API"
	PrimaryAddress  Reason = "PRIMARY_ADDRESS"
	IPv6Disabled    Reason = "IPV6_DISABLED"
	KernelRefused   Reason = "KERNEL_REFUSED"
)

// Reasons of warnings.
const (
	ForeignDropPolicy Reason = "FOREIGN_DROP_POLICY"
	RuleHidden        Reason = "RULE_HIDDEN"
	AllowOpensNothing Reason = "ALLOW_OPENS_NOTHING"
	NoIPv6Uplink      Reason = "NO_IPV6_UPLINK"
	NoCarrier         Reason = "NO_CARRIER"
	LedgerProblem     Reason = "LEDGER_PROBLEM"
	ListenersUnknown  Reason = "LISTENERS_UNKNOWN"
)

func pending(reason Reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func warning(reason Reason, format string, args ...any) *Problem {
	return pending(reason, format, args...)
}

func failed(reason Reason, format string, args ...any) *Problem {
	p := pending(reason, format, args...)
	p.Failed = true
	return p
}

func refused(err error) *Problem { return failed(KernelRefused, "%v", err) }

func (p *Problem) blaming(field string, value fmt.Stringer) *Problem {
	p.field, p.value = field, value.String()
	return p
}

// failAll marks every resource that would otherwise count as applied.
func (r *Report) failAll(err error) {
	problem := refused(err)
	fail := func(p **Problem) {
		if *p == nil || !(*p).Failed {
			*p = problem
		}
	}
	fail(&r.Uplink.Problem)
	for i := range r.Networks {
		fail(&r.Networks[i].Problem)
	}
	r.forwards.failure = problem
	for i := range r.StaticNATs {
		fail(&r.StaticNATs[i].Problem)
	}
	fail(&r.Rules)
}

// Advice warns of firewall rules that cannot do what their author meant.
func (r *Report) Advice() []*Problem {
	r.adviceOnce.Do(func() {
		for _, a := range r.policy.Review() {
			path := spec.Path("firewall_rules", a.Rule.Name)
			if a.HiddenBy != nil {
				r.advice = append(r.advice, warning(RuleHidden, "%s never decides: %s comes first and matches all that it does",
					path, spec.Path("firewall_rules", a.HiddenBy.Name)))
			} else if r.Uplink.Problem == nil { // or no forward would be in force
				r.advice = append(r.advice, warning(AllowOpensNothing, "%s opens nothing: %s", path, whyNothing[a.Rule.Direction]))
			}
		}
	})
	return r.advice
}

var whyNothing = map[spec.Direction]string{
	spec.Ingress: "it matches no forward, static NAT or routed prefix; a rule names the public address and port, " +
		"and without destinations it opens forwards only",
	spec.Egress:   "it matches no network that can go out",
	spec.Internal: "it matches nothing to or from a network",
}

// conflicts lists the resources that clash with the machine.
func (r *Report) conflicts() (found spec.Violations) {
	g := r.gateway
	add := func(list string, name spec.Name, p *Problem) {
		if p != nil && p.field != "" {
			found = append(found, spec.Violation{
				Reason: spec.Conflict, Path: spec.Path(list, name) + "." + p.field, Value: p.value, Message: p.Message,
			})
		}
	}
	for i, n := range r.Networks {
		add("networks", g.Networks[i].Name, n.Problem)
	}
	for f, problem := range r.ForwardProblems() {
		add("forwards", f.Name, problem)
	}
	for i, s := range r.StaticNATs {
		add("static_nats", g.StaticNATs[i].Name, s.Problem)
	}
	return found
}
