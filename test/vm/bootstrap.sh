#!/bin/sh
# Usage: bootstrap.sh SUITE DIR PACKAGES
# Installs a minimal Debian system into DIR, from the mirror that this machine's apt uses.
set -eu
suite=$1 root=$2 packages=$3

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | head -n 1)
# In a mount namespace of its own, an interrupted build leaves nothing mounted.
unshare --mount mmdebstrap --variant=apt --include="$packages" --aptopt='Acquire::Retries "3"' --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--setup-hook='cp -r /etc/apt/apt.conf.d/. "$1/etc/apt/apt.conf.d/"' "$suite" "$root" \
	"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?is unknown; run apt-get update} $suite main"
