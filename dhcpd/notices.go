package dhcpd

import (
	"maps"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// A notice is a warning about something that a network's hosts have done. A network has at most one for each reason.

const (
	// noticeMemory is how long a notice outlasts the last frame that gave rise to it.
	noticeMemory = 10 * time.Minute
	// noticeHoldDown is how long one stands before another may replace it, so that no host can flood the log or the watchers.
	noticeHoldDown = 10 * time.Second
)

var noticeReasons = []problem.Reason{
	problem.ForeignDHCPServer, problem.DHCPRelayRefused, problem.AddressClaimed, problem.HostFlooding, problem.DHCPReplyTooLarge,
}

type noticeKey struct {
	network spec.Name
	reason  problem.Reason
}

type noticeTimes struct{ first, last Instant }

func (r *responder) notice(now Instant, n *network, warning *problem.Problem) {
	key := noticeKey{n.Name.Key(), warning.Reason}
	times, stands := r.noticed[key]
	switch {
	case stands && warning.Equal(r.latestHosts().notices[key]):
		r.noticed[key] = noticeTimes{times.first, now}
	case !stands || now >= times.first.Add(noticeHoldDown):
		r.noticed[key] = noticeTimes{now, now}
		r.editNotices()[key] = warning
		r.outbox.notices = append(r.outbox.notices, warning)
	}
}

func (r *responder) expireNotices(now Instant) {
	for key, times := range r.noticed {
		if now > times.last.Add(noticeMemory) {
			r.dropNotice(key)
		}
	}
}

// reviewNotices drops those that a write may have mended. If it has not, the next frame brings them back.
func (r *responder) reviewNotices(delta *spec.Delta) {
	for old := range spec.EditsOf[*spec.Network](delta) {
		if old != nil {
			r.dropNotice(noticeKey{old.Name.Key(), problem.DHCPRelayRefused})
			r.dropNotice(noticeKey{old.Name.Key(), problem.DHCPReplyTooLarge})
		}
	}
}

func (r *responder) dropNotice(key noticeKey) {
	delete(r.noticed, key)
	delete(r.editNotices(), key)
}

// editNotices returns the notices that this update will publish. There are few, so they are copied.
func (r *responder) editNotices() map[noticeKey]*problem.Problem {
	hosts := r.editHosts()
	notices := map[noticeKey]*problem.Problem{}
	maps.Copy(notices, hosts.notices)
	hosts.notices = notices
	r.outbox.changed = true
	return notices
}

func (r *responder) noticeImpostor(now Instant, i lease.Impostor) {
	n := r.networks[i.Network]
	if n == nil || r.isPeer(i.MAC) {
		return
	}
	victim := "the gateway"
	if !i.Victim.IsZero() {
		victim = i.Victim.String()
	}
	r.notice(now, n, problem.Warning(problem.AddressClaimed,
		"on network %s, %s says that it has %s, and so may get the traffic of %s", n.Name, i.MAC, i.Addr, victim))
}

func (r *responder) noticeFlood(now Instant, scope Scope, sender spec.MAC) {
	if n := r.networks[scope.Network]; n != nil {
		r.notice(now, n, problem.Warning(problem.HostFlooding,
			"on network %s, %s floods the gateway with DHCP, ARP or neighbour discovery, so much of what it says goes unheard", n.Name, sender))
	}
}
