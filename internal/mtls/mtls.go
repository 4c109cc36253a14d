// Package mtls makes the TLS configurations of the API: TLS 1.3, with a
// certificate on both sides.
package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Server returns a configuration that admits only clients whose certificate
// the CA signed and, if there are clientNames, that has one of them as a DNS
// name, an address, a URI or its common name.
//
// Each handshake uses the files as they are then. While they are unusable, as
// in the middle of a rotation, it uses the last good ones.
func Server(certFile, keyFile, clientCAFile string, clientNames []string, log *slog.Logger) (*tls.Config, error) {
	identity, err := newReloading(log, parseKeyPair, certFile, keyFile)
	if err != nil {
		return nil, err
	}
	authorities, err := newReloading(log, parseAuthorities, clientCAFile)
	if err != nil {
		return nil, err
	}
	// The TLS library calls this after it has verified the chain.
	checkName := func(state tls.ConnectionState) error {
		inCertificate := func(name string) bool { return hasName(state.PeerCertificates[0], name) }
		if len(clientNames) == 0 || slices.ContainsFunc(clientNames, inCertificate) {
			return nil
		}
		log.Warn("refused a client whose name is not allowed", "name", PeerName(state))
		return fmt.Errorf("client %q is not allowed", PeerName(state))
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return &tls.Config{
				MinVersion:       tls.VersionTLS13,
				NextProtos:       []string{"h2"},
				Certificates:     []tls.Certificate{identity.current()},
				ClientAuth:       tls.RequireAndVerifyClientCert,
				ClientCAs:        authorities.current(),
				VerifyConnection: checkName,
				// A resumed session would skip the check against the present CA file.
				SessionTicketsDisabled: true,
			}, nil
		},
	}, nil
}

// Client returns a configuration that trusts only the given CA. An empty
// serverName means the host that is dialled.
func Client(certFile, keyFile, caFile, serverName string) (*tls.Config, error) {
	identity, err := load(parseKeyPair, certFile, keyFile)
	if err != nil {
		return nil, err
	}
	authorities, err := load(parseAuthorities, caFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		RootCAs:    authorities,
		ServerName: serverName,
		// With the field Certificates, the library sends none if the server does not
		// list its CA. The server's log would then say "no certificate", not "unknown CA".
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil },
	}, nil
}

// PeerName names the other side, for logs: its certificate's common name, first
// DNS name, first URI or serial number. It is empty if there is no certificate.
func PeerName(state tls.ConnectionState) string {
	if len(state.PeerCertificates) == 0 {
		return ""
	}
	cert := state.PeerCertificates[0]
	switch {
	case cert.Subject.CommonName != "":
		return cert.Subject.CommonName
	case len(cert.DNSNames) > 0:
		return cert.DNSNames[0]
	case len(cert.URIs) > 0:
		return cert.URIs[0].String()
	default:
		return fmt.Sprintf("serial %X", cert.SerialNumber)
	}
}

func hasName(cert *x509.Certificate, name string) bool {
	// An empty name, as from an unset variable, must not match an absent common name.
	if name == "" {
		return false
	}
	isDNSName := slices.ContainsFunc(cert.DNSNames, func(dns string) bool { return strings.EqualFold(dns, name) })
	isURI := slices.ContainsFunc(cert.URIs, func(uri *url.URL) bool { return uri.String() == name })
	addr, notAddr := netip.ParseAddr(name)
	return name == cert.Subject.CommonName || isDNSName || isURI || notAddr == nil && NamesAddress(cert, addr)
}

// NamesAddress reports whether the certificate is good for an address.
func NamesAddress(cert *x509.Certificate, addr netip.Addr) bool {
	return slices.ContainsFunc(cert.IPAddresses, net.IP(addr.AsSlice()).Equal)
}
