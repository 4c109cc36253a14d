package dnsmasq

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/gwagent/gwagent/internal/spec"
)

// fitToSpec leaves out what the gateway's spec would refuse, by asking the spec's
// own checks. It asks again until they pass, since one violation can hide another.
func (im *importer) fitToSpec() error {
	if im.Into == nil {
		return nil
	}
	for {
		joined := im.Into.Message()
		joined.Reservations = append(joined.Reservations, im.reservations()...)
		_, err := spec.Parse(joined)
		violations, invalid := errors.AsType[spec.Violations](err)
		if !invalid {
			return err
		}
		changed := im.dropRefused(violations)
		if !changed {
			return fmt.Errorf("the hosts do not fit the spec:\n%w", err)
		}
	}
}

// dropRefused leaves out the hosts and addresses that violations name, and reports whether there were any.
func (im *importer) dropRefused(violations spec.Violations) (changed bool) {
	causes := map[string]string{}
	for _, v := range violations {
		causes[v.Path] = v.Message
	}
	var kept []*host
	for _, h := range im.hosts {
		path := spec.Path(spec.KindReservation, spec.Name(h.name))
		hostCause := cmp.Or(causes[path+".mac"], causes[path+".ip"])
		ipv6Cause := causes[path+".ipv6"]
		switch {
		case hostCause == "" && ipv6Cause == "":
			kept = append(kept, h)
		case hostCause == "" && h.v4.IsValid(): // it can do without IPv6
			im.dropIPv6(h, ipv6Cause)
			kept = append(kept, h)
			changed = true
		default:
			im.skipHost(h, cmp.Or(hostCause, ipv6Cause))
			changed = true
		}
	}
	im.hosts = kept
	return changed
}

func (im *importer) dropIPv6(h *host, cause string) {
	for _, source := range h.sources {
		if source.v6.IsValid() {
			im.report(source.at, changed, "the host's IPv6 address is left out: %s", cause)
		}
	}
	h.v6 = netip.Addr{}
}
