#!/usr/bin/env bash
# Builds the Dockerfile with no daemon, and runs the chart's services from the image. It needs root and buildah.
# image.sh [--offline]   With --offline, mmdebstrap makes a stand-in for the base image from Debian 12's Python.
set -euo pipefail
cd "$(dirname "$0")/.."
fail() { echo "error: $1" >&2; exit 2; }
[ "${1---offline}" = --offline ] || fail "the only option is --offline"
[ "$(id -u)" = 0 ] || fail "this needs root, to mount the image"
for program in buildah ${1:+mmdebstrap}; do
    command -v "$program" >/dev/null || fail "$program is not installed"
done

folder=$(mktemp -d)
# A store of its own, so that the stand-in never passes for the real base image elsewhere.
buildah() { command buildah --root "$folder/store" --runroot "$folder/run" "$@"; }
trap 'set +e; buildah rm --all >/dev/null; umount --quiet "$folder/store/overlay"; rm -rf "$folder"' EXIT

pull=--pull-always
if [ $# -gt 0 ]; then
    pull=--pull-never certificates=/etc/ssl/certs/ca-certificates.crt
    mmdebstrap --quiet --variant=apt --include=python3-pip,python3-venv,python-is-python3 bookworm "$folder/base.tar"
    base=$(buildah from scratch)
    buildah add --quiet "$base" "$folder/base.tar" /
    buildah copy --quiet "$base" "$certificates" "$certificates"  # pip trusts what this host does.
    buildah config --env PATH=/usr/local/bin:/usr/bin:/bin --env "PIP_CERT=$certificates" "$base"
    buildah commit --quiet "$base" "docker.io/library/$(awk '$1 == "FROM" { print $2; exit }' Dockerfile)" >/dev/null
fi

# With chroot it needs no OCI runtime, and so no particular layout of cgroups.
buildah build --quiet --isolation chroot "$pull" --tag tokenherd . >/dev/null
export TOKENHERD_TEST_IMAGE_CONFIG=$folder/image.json TOKENHERD_TEST_IMAGE_ROOT
buildah inspect --type image tokenherd >"$TOKENHERD_TEST_IMAGE_CONFIG"
TOKENHERD_TEST_IMAGE_ROOT=$(buildah mount "$(buildah from --pull-never tokenherd)")
"${VENV:-.venv}/bin/pytest" -q tests/deploy/test_image.py
