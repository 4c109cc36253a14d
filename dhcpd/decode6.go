package dhcpd

import (
	"io"

	"github.com/insomniacslk/dhcp/dhcpv6"
)

// The fixed parts, which options may follow.
const message6Len, iaLen, iaAddressLen = 4, 12, 24

// decode6 reads only the options that the server acts on. The library would
// read them all, and expands one packet of compressed names to 100 MB.
func decode6(p []byte) (*dhcpv6.Message, error) {
	if len(p) < message6Len {
		return nil, io.ErrUnexpectedEOF
	}
	m := &dhcpv6.Message{MessageType: dhcpv6.MessageType(p[0]), TransactionID: dhcpv6.TransactionID(p[1:])}
	return m, m.Options.FromBytesWithParser(p[message6Len:], decodeOption6)
}

func decodeOption6(code dhcpv6.OptionCode, data []byte) (dhcpv6.Option, error) {
	switch code {
	case dhcpv6.OptionClientID, dhcpv6.OptionServerID:
		return dhcpv6.ParseOption(code, data)
	case dhcpv6.OptionIAPD:
		return dhcpv6.ParseOption(code, data[:min(len(data), iaLen)])
	case dhcpv6.OptionIAAddr:
		return dhcpv6.ParseOption(code, data[:min(len(data), iaAddressLen)])
	case dhcpv6.OptionIANA:
		if len(data) < iaLen {
			return nil, io.ErrUnexpectedEOF
		}
		ia := &dhcpv6.OptIANA{IaId: [4]byte(data)}
		return ia, ia.Options.FromBytesWithParser(data[iaLen:], decodeOption6)
	default:
		opaque := &dhcpv6.OptionGeneric{OptionCode: code}
		return opaque, opaque.FromBytes(data)
	}
}

// hostname6 is the first label of the name in RFC 4704's option, which follows a byte of flags.
func hostname6(m *dhcpv6.Message) string {
	option := m.GetOneOption(dhcpv6.OptionFQDN)
	if option == nil {
		return ""
	}
	data := option.ToBytes()
	if len(data) < 2 || int(data[1]) > len(data[2:]) {
		return ""
	}
	return cleanHostname(string(data[2:][:data[1]]))
}
