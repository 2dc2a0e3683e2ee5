package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Certificates are a throwaway CA and the certificate for 127.0.0.1 that it gave a server.
type Certificates struct {
	CAFile string // PEM, for clients in other processes

	serverFile string // PEM: the server's key, then its certificate
	roots      *x509.CertPool
}

func newCertificates(tb TB, dir string) *Certificates {
	tb.Helper()
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "joblock test CA"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: loopback}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, "generate a key", err)
	serverKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, "generate a key", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(serverKey)
	must(tb, "encode a key", err)

	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	sign := func(template *x509.Certificate, key *ecdsa.PrivateKey) string {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
		der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
		must(tb, "sign a certificate", err)
		return encode("CERTIFICATE", der)
	}
	caPEM := sign(ca, caKey)
	c := &Certificates{
		CAFile:     writeLines(tb, dir, "test-ca.pem", caPEM),
		serverFile: writeLines(tb, dir, "test-server.pem", encode("PRIVATE KEY", keyDER), sign(server, serverKey)),
		roots:      x509.NewCertPool(),
	}
	c.roots.AppendCertsFromPEM([]byte(caPEM))
	return c
}

// ClientConfig returns a configuration that trusts only this CA, or nil if c is nil, as it is for a server without TLS.
func (c *Certificates) ClientConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return &tls.Config{RootCAs: c.roots, ServerName: loopback, MinVersion: tls.VersionTLS12}
}
