package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

func serverTLS(cert, key string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
	return &tls.Config{Certificates: []tls.Certificate{pair}}, err
}

// clientTLS trusts the certificates in a file, or with no file the system's.
func clientTLS(authority string) (*tls.Config, error) {
	if authority == "" {
		return new(tls.Config), nil
	}
	pem, err := os.ReadFile(authority)
	trusted := x509.NewCertPool()
	if err == nil && !trusted.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s holds no PEM certificate", authority)
	}
	return &tls.Config{RootCAs: trusted}, err
}
