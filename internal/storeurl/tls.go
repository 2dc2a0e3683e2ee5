package storeurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
)

// tlsOptions are the same for every store.
type tlsOptions struct {
	on, skipVerify            bool
	ca, cert, key, serverName string
}

func takeTLSOptions(p *parts, byScheme bool) (tlsOptions, error) {
	o := p.options
	for _, name := range []string{"ssl", "ssl-mode", "ssl_mode", "sslmode", "sslMode", "useSSL", "requireSSL", "sslaccept", "ssl-ca", "ssl_ca"} {
		if o.take(name) != "" {
			return tlsOptions{}, errors.New("in place of another client's SSL options, write tls=true, with ca=FILE for a private CA; " +
				"tls=skip-verify encrypts without checking the server, and no option means no TLS")
		}
	}
	t := tlsOptions{ca: o.take("ca"), cert: o.take("cert"), key: o.take("key"), serverName: o.take("server_name")}
	implied := byScheme || t != tlsOptions{}
	mode := cmp.Or(o.take("tls"), strconv.FormatBool(implied))
	on, err := strconv.ParseBool(mode)
	t.skipVerify = mode == "skip-verify"
	t.on = on || t.skipVerify
	switch {
	case err != nil && !t.skipVerify:
		return t, errors.New("the option tls must be true, false or skip-verify; name a private CA with ca=FILE")
	case implied && !t.on:
		return t, errors.New("tls=false contradicts the scheme or another option")
	case t.key != "" && t.cert == "":
		return t, errors.New("the option key needs cert")
	}
	return t, nil
}

// load returns nil if TLS is off.
func (t tlsOptions) load() (*tls.Config, error) {
	if !t.on {
		return nil, nil
	}
	config := &tls.Config{ServerName: t.serverName, InsecureSkipVerify: t.skipVerify}
	if t.ca != "" {
		pem, err := os.ReadFile(t.ca)
		if err != nil {
			return nil, fmt.Errorf("the option ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the option ca: %s holds no PEM certificate", t.ca)
		}
	}
	if t.cert != "" {
		pair, err := tls.LoadX509KeyPair(t.cert, cmp.Or(t.key, t.cert))
		if err != nil {
			return nil, fmt.Errorf("the options cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
