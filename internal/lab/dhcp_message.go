package lab

import (
	"crypto/rand"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
)

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Message is a DHCP message for a server. Each constructor fills it in as
// RFC 2131 prescribes for one state of a client, with a fresh xid.
type Message struct {
	*dhcpv4.DHCPv4
	// To is the server, or the broadcast address.
	To netip.Addr
}

// Discover looks for an offer.
func Discover() Message {
	return newMessage(dhcpv4.MessageTypeDiscover, broadcast)
}

// Select takes an offer, and continues its xid.
func Select(offer Reply) Message {
	return newMessage(dhcpv4.MessageTypeRequest, broadcast).
		With(Requested(offer.Address()), ServerID(offer.Server()), dhcpv4.WithTransactionID(offer.TransactionID))
}

// Reboot asks for the address that a client remembers from before it restarted.
func Reboot(address netip.Addr) Message {
	return newMessage(dhcpv4.MessageTypeRequest, broadcast).With(Requested(address))
}

// Renew asks the server that gave a lease to extend it.
func Renew(address, server netip.Addr) Message {
	return newMessage(dhcpv4.MessageTypeRequest, server).With(holding(address))
}

// Rebind asks any server to extend a lease.
func Rebind(address netip.Addr) Message {
	return Renew(address, broadcast)
}

// Release gives a lease back.
func Release(address, server netip.Addr) Message {
	return newMessage(dhcpv4.MessageTypeRelease, server).With(holding(address), ServerID(server))
}

// Decline reports that something else uses a leased address.
func Decline(address, server netip.Addr) Message {
	return newMessage(dhcpv4.MessageTypeDecline, broadcast).With(Requested(address), ServerID(server))
}

// Inform asks for options only.
func Inform(address netip.Addr) Message {
	return newMessage(dhcpv4.MessageTypeInform, broadcast).With(holding(address))
}

func newMessage(kind dhcpv4.MessageType, to netip.Addr) Message {
	m := Message{To: to, DHCPv4: &dhcpv4.DHCPv4{
		OpCode:       dhcpv4.OpcodeBootRequest,
		HWType:       iana.HWTypeEthernet,
		ClientIPAddr: net.IPv4zero,
		Options:      dhcpv4.OptionsFromList(dhcpv4.OptMessageType(kind)),
	}}
	rand.Read(m.TransactionID[:])
	return m.With(dhcpv4.WithRequestedOptions(
		dhcpv4.OptionSubnetMask, dhcpv4.OptionRouter, dhcpv4.OptionClasslessStaticRoute, dhcpv4.OptionInterfaceMTU,
		dhcpv4.OptionDomainNameServer, dhcpv4.OptionDomainName, dhcpv4.OptionDNSDomainSearchList,
	))
}

// With changes the message, and returns it.
func (m Message) With(modifiers ...dhcpv4.Modifier) Message {
	for _, modify := range modifiers {
		modify(m.DHCPv4)
	}
	return m
}

// Requested sets option 50.
func Requested(address netip.Addr) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(address.AsSlice()))
}

// ServerID sets option 54.
func ServerID(server netip.Addr) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server.AsSlice()))
}

func holding(address netip.Addr) dhcpv4.Modifier {
	return dhcpv4.WithClientIP(address.AsSlice())
}

// Reply is a DHCP message from a server, and the frame that it came in.
type Reply struct {
	*dhcpv4.DHCPv4
	Frame Frame
}

// ParseReply returns the message from a DHCP server that f carries, if any.
func ParseReply(f Frame) (Reply, bool) {
	if f.Protocol != UDP || f.From.Port() != dhcpv4.ServerPort {
		return Reply{}, false
	}
	m, err := dhcpv4.FromBytes(f.Payload)
	return Reply{m, f}, err == nil && m.OpCode == dhcpv4.OpcodeBootReply
}

// Address is the address that the reply offers or grants.
func (r Reply) Address() netip.Addr {
	return toAddr(r.YourIPAddr)
}

// Server is the reply's server id.
func (r Reply) Server() netip.Addr {
	return toAddr(r.ServerIdentifier())
}

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip.To4())
	return address
}
