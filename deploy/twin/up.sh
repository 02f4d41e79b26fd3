#!/bin/sh
# Builds the images, and starts a twin with its load and Trimtab. It needs Go
# and Docker, and pulls nothing.
set -eu

case $#:${1-} in
1:socialnetwork | 1:trainticket) ;;
*)
	echo "usage: $0 socialnetwork|trainticket" >&2
	exit 2
	;;
esac
cd "$(dirname "$0")/../.."

compose="docker compose"
$compose version >/dev/null 2>&1 || compose=docker-compose
case ${DOCKER_HOST-} in
unix://*) export DOCKER_SOCKET="${DOCKER_HOST#unix://}" ;;
esac

export CGO_ENABLED=0 GOOS=linux
go build -buildvcs=false -o build/twin/trimtab/trimtab ./cmd/trimtab
go build -buildvcs=false -o build/twin/twin/twin ./deploy/twin
cp deploy/twin/rates.txt build/twin/twin/
docker build --quiet --tag "${TRIMTAB_IMAGE:-trimtab}" --file deploy/container/Dockerfile build/twin/trimtab
docker build --quiet --tag trimtab-twin --file deploy/twin/Dockerfile build/twin/twin
UP_FLAGS=--spans $compose --profile "$1" up --detach

cat <<END

$1 is running under load. In $PWD:
  $compose exec trimtab /trimtab status
  $compose --profile $1 down
END
