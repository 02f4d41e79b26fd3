package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// nginxConfig compresses each answer, which is most of a request's work.
const nginxConfig = `
daemon off; user root; pid /nginx.pid; events {}
http {
	access_log off;
	client_body_temp_path /t; proxy_temp_path /t; fastcgi_temp_path /t; uwsgi_temp_path /t; scgi_temp_path /t;
	gzip on; gzip_types *; gzip_comp_level 6;
	ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate /site/tls.pem; ssl_certificate_key /site/tls.pem;
	server { listen 80; listen 443 ssl; root /site; }
}
`

const wsgiApplication = `
def application(environ, start_response):
    body = b"%d\n" % sum(n % 7 for n in range(8000))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
`

// writeSite writes the files that the servers find in /site.
func writeSite(dir string) error {
	var page []byte
	for n := range 400 {
		page = fmt.Appendf(page, "<tr><td>Product %d</td><td>%d in stock</td></tr>\n", n, n*n%97)
	}
	certificate, err := selfSigned()
	for name, content := range map[string][]byte{
		"nginx.conf": []byte(nginxConfig), "app.py": []byte(wsgiApplication), "index.html": page, "tls.pem": certificate,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// selfSigned returns a certificate followed by its key.
func selfSigned() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, errCertificate := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, errKey := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	), errors.Join(errCertificate, errKey)
}
