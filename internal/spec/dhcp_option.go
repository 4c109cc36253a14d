package spec

import (
	"cmp"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// MaxOptionCode is the highest code of a DHCPv4 option, and so the most options that a network can have.
	MaxOptionCode = 254
	// MaxHostOptions is how many options a reservation can have of its own.
	MaxHostOptions = 16
)

// ownedOptions are those that the agent fills in, each with the field that sets it. The protocol's own have none.
var ownedOptions = map[uint32]string{
	1: "subnet", 3: "dhcp.push_default_route", 6: "dhcp.dns_servers", 12: "dhcp.push_hostname", 15: "domain", 26: "dhcp.mtu",
	42: "dhcp.ntp_servers", 51: "dhcp.lease_time", 58: "dhcp.renew_time", 59: "dhcp.rebind_time", 67: "dhcp.boot",
	119: "dhcp.dns_search", 121: "dhcp.routes",
	50: "", 52: "", 53: "", 54: "", 55: "", 57: "", 61: "", 80: "", 81: "", 82: "", 90: "", 145: "",
}

// Option is a DHCPv4 option for which the spec has no field.
type Option struct {
	Code  uint8
	Value []byte

	// At most one is set, if the value was written so.
	isText bool
	ips    []netip.Addr
}

// options returns them by code, since their order means nothing.
func (p *parser) options(list place, sources []*pb.DhcpOption, limit int) (options []Option) {
	if !p.checkLimit(list, len(sources), limit) {
		return nil
	}
	seen := map[uint32]place{}
	for i, src := range sources {
		at := list.item(i)
		option := p.optionValue(at, src)
		code := src.GetCode()
		codeAt := at.dot("code")
		field, isOwned := ownedOptions[code]
		earlier, taken := seen[code]
		switch {
		case code == 0:
			p.refuse(codeAt, "is required")
		case code > MaxOptionCode:
			p.badValue(codeAt, formatUint(code), "is not an option's code from 1 to %d", MaxOptionCode)
		case isOwned && field == "":
			p.badValue(codeAt, formatUint(code), "is part of the protocol, which the agent sees to")
		case isOwned:
			p.badValue(codeAt, formatUint(code), "is an option that the agent makes from the network's %s", field)
		case taken:
			p.conflict(codeAt, formatUint(code), "repeats", earlier)
		default:
			seen[code] = codeAt
			option.Code = uint8(code)
			options = append(options, option)
		}
	}
	slices.SortFunc(options, func(a, b Option) int { return cmp.Compare(a.Code, b.Code) })
	return options
}

func (p *parser) optionValue(at place, src *pb.DhcpOption) (option Option) {
	hasText, hasIPs, hasHex := given(src.GetText()), len(src.GetIps()) > 0, given(src.GetHex())
	switch {
	case hasText && !hasIPs && !hasHex:
		option.isText = true
		option.Value = []byte(optional(p, at.dot("text"), src.GetText(), parseText))
	case hasIPs && !hasText && !hasHex:
		option.ips = readAll(p, at.dot("ips"), src.GetIps(), parseOptionAddress)
		for _, addr := range option.ips {
			option.Value = append(option.Value, addr.AsSlice()...)
		}
	case hasHex && !hasText && !hasIPs:
		option.Value = optional(p, at.dot("hex"), src.GetHex(), parseHex)
	default:
		p.refuse(at, "needs exactly one of text, ips and hex")
	}
	return option
}

// parseOptionAddress also takes what no host can have, as some options hold a mask or a broadcast address.
func parseOptionAddress(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !addr.Is4() {
		return netip.Addr{}, misspelt(text, "is not an IPv4 address")
	}
	return addr, nil
}

// parseHex reads bytes with ":", spaces or nothing between them. Where they are set apart, they need no leading zeros.
func parseHex(text string) ([]byte, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
	groups := strings.Fields(strings.ReplaceAll(digits, ":", " "))
	for i, group := range groups {
		if len(group) == 1 {
			groups[i] = "0" + group
		}
	}
	value, err := hex.DecodeString(strings.Join(groups, ""))
	if err != nil || len(value) == 0 || slices.ContainsFunc(groups, func(group string) bool { return len(group)%2 != 0 }) {
		return nil, misspelt(text, "is not bytes such as 01:04:0a:4d:00:05")
	}
	return value, nil
}

func canonicalOptions(options []Option) (out []*pb.DhcpOption) {
	for _, option := range options {
		o := &pb.DhcpOption{Code: uint32(option.Code), Ips: formatAll(option.ips)}
		if option.isText {
			o.Text = string(option.Value)
		} else if option.ips == nil {
			o.Hex = net.HardwareAddr(option.Value).String()
		}
		out = append(out, o)
	}
	return out
}
