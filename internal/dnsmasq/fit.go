package dnsmasq

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
)

// fit leaves out what the gateway's spec would refuse, by asking the spec's own checks.
func (im *importer) fit() error {
	for im.into != nil {
		joined := proto.CloneOf(im.into.Source)
		joined.Reservations = append(joined.Reservations, im.reservations()...)
		_, err := spec.Parse(joined)
		var violations spec.Violations
		if !errors.As(err, &violations) {
			return err
		}
		if !im.yieldTo(violations) {
			return fmt.Errorf("the hosts do not fit the spec:\n%w", err)
		}
	}
	return nil
}

// yieldTo reports whether any of the violations was a host's.
func (im *importer) yieldTo(violations spec.Violations) (yielded bool) {
	causes := map[string]string{}
	for _, v := range violations {
		causes[v.Path] = v.Message
	}
	im.hosts = slices.DeleteFunc(im.hosts, func(h *host) bool {
		path := spec.Path("reservations", spec.Name(h.name))
		for _, field := range []string{".mac", ".ip", ".ipv6"} {
			cause, refused := causes[path+field]
			if !refused {
				continue
			}
			yielded = true
			if field == ".ipv6" && h.v4.IsValid() {
				im.dropIPv6(h, cause)
				return false
			}
			im.skipHost(h, cause)
			return true
		}
		return false
	})
	return yielded
}

func (im *importer) dropIPv6(h *host, cause string) {
	for _, source := range h.sources {
		if source.v6.IsValid() {
			im.note(source.line, "the host's IPv6 address is left out: %s", cause)
		}
	}
	h.v6 = netip.Addr{}
}
