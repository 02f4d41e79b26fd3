#!/bin/sh
# Builds the image IMAGE, by default trimtab, for the engine's architecture. It pulls nothing.
# The image trusts the CAs that this machine does, or those in the file SSL_CERT_FILE.
set -eu
cd "$(dirname "$0")/../.."
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
umask 022

for bundle in ${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem}; do
	[ -s "$bundle" ] && break
done
if [ ! -s "$bundle" ]; then
	echo "found no CA certificates; install ca-certificates, or name a PEM file in SSL_CERT_FILE" >&2
	exit 1
fi
mkdir -p "$root/etc/ssl/certs"
cat "$bundle" >"$root/etc/ssl/certs/ca-certificates.crt"

arch=$(docker version --format '{{.Server.Arch}}')
CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-s -X main.packaged=${VERSION-}" -o "$root/trimtab" ./cmd/trimtab
docker build --force-rm --tag "${IMAGE:-trimtab}" --file deploy/container/Dockerfile "$root"
