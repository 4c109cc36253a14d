package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
)

// selfSigned writes a certificate for the public address that is its own CA,
// and returns its path and its key's.
func (gw *gateway) selfSigned() (cert, key string) {
	gw.t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(gw.t, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{lab.Public.AsSlice()}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(gw.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	check(gw.t, err)
	return gw.file("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		gw.file("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
}
