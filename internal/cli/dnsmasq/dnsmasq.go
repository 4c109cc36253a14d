// Package dnsmasq turns dnsmasq's files into reservations or a whole spec, so that each host gets what dnsmasq serves it.
package dnsmasq

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Input is one of dnsmasq's files, of any kind.
type Input struct {
	io.Reader
	Name string // as the user gave it
	Path string // on dnsmasq's machine, if it is known: the file is not read again where another names it
}

// Options is the setting of an import.
type Options struct {
	// Into is the gateway that the reservations will join, if known. Those that it would refuse are left out.
	Into *spec.Gateway
	// Machine holds the files that the inputs name, and Dir is where a relative name starts.
	Machine fs.FS
	Dir     string
	Now     time.Time

	// Full asks for a whole spec. It starts from Into, whose fields win.
	Full bool
	// Links are those of dnsmasq's machine, if they are known.
	Links []Link
}

// Result is what the files came to.
type Result struct {
	Reservations []*pb.Reservation // in address order
	Spec         *pb.Spec          // only if it was asked for; it holds the reservations
	Losses       []Loss            // by file and line
}

// host is what one line says of a machine, or several lines once they are merged.
type host struct {
	at     place
	mac    spec.MAC
	name   string
	v4, v6 netip.Addr

	sources []*host // the lines that it is merged from
	renamed bool    // its name is made up
}

// address returns the host's IPv4 address, or else its IPv6 address, if it has either.
func (h *host) address() netip.Addr { return cmp.Or(h.v4, h.v6) }

// addressLike returns the host's address of addr's family.
func (h *host) addressLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return h.v4
	}
	return h.v6
}

// setAddress sets the host's address of addr's family.
func (h *host) setAddress(addr netip.Addr) {
	if addr.Is4() {
		h.v4 = addr
	} else {
		h.v6 = addr
	}
}

// importer is what the steps of an import share.
type importer struct {
	Options
	files  files
	lines  lines
	served served
	hosts  []*host
	losses []Loss
}

// Import reads the inputs, and the files that they name. If they can be read and come to nothing, the error comes with their losses.
func Import(inputs []Input, options Options) (*Result, error) {
	im := &importer{Options: options}
	if err := im.readAll(inputs); err != nil {
		return nil, err
	}
	build := im.findHosts
	if im.Full {
		build = im.buildSite
	}
	err := build()
	slices.SortStableFunc(im.losses, func(a, b Loss) int { return a.at.compare(b.at) })
	if err != nil {
		return &Result{Losses: im.losses}, err
	}
	result := &Result{Reservations: im.reservations(), Losses: im.losses}
	if im.Full {
		result.Spec = im.Into.Message()
	}
	return result, nil
}

func (im *importer) findHosts() error {
	im.addServedHosts(im.buildTable())
	im.addLeaseHolders()
	im.mergeHosts()
	im.nameHosts()
	return im.fitToSpec()
}

func (im *importer) reservations() (all []*pb.Reservation) {
	for _, h := range im.hosts {
		r := &pb.Reservation{Name: h.name, Mac: h.mac.String()}
		if h.v4.IsValid() {
			r.Ip = h.v4.String()
		}
		if h.v6.IsValid() {
			r.Ipv6 = h.v6.String()
		}
		if !h.address().IsValid() {
			r.Network = string(im.soleNetwork())
		}
		all = append(all, r)
	}
	return all
}

// soleNetwork is where a host without an address must belong, if that is certain.
func (im *importer) soleNetwork() spec.Name {
	if im.Into == nil || len(im.Into.Networks()) != 1 {
		return ""
	}
	return im.Into.Networks()[0].Name
}

// networkOf returns nil if there is no spec, so that all addresses then count as one network.
func (im *importer) networkOf(addr netip.Addr) *spec.Network {
	if im.Into == nil {
		return nil
	}
	return im.Into.NetworkOf(addr)
}

func parseAddress(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil || !addr.IsGlobalUnicast() || addr.Is4In6() || addr.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%s is not an address that a host can have", spec.Quote(text))
	}
	return addr, nil
}

// parseMAC allows dnsmasq's prefix for the hardware type, if that is Ethernet's "01-".
func parseMAC(text string) (spec.MAC, error) {
	if strings.Contains(text, "*") {
		return spec.MAC{}, fmt.Errorf("%s is a wildcard, and a reservation is for one MAC", spec.Quote(text))
	}
	hardwareType, rest, _ := strings.Cut(text, "-")
	if strings.Contains(rest, ":") {
		if strings.TrimLeft(hardwareType, "0") != "1" {
			return spec.MAC{}, fmt.Errorf("%s is not an Ethernet address", spec.Quote(text))
		}
		text = rest
	}
	return spec.ParseMAC(text)
}
