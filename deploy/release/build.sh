#!/usr/bin/env bash
# Builds into dist/ all of a release but the image and the signatures. The version is that of pyproject.toml.
#   TAG    the Git tag, which must name that version
#   IMAGE  the repository that the chart and install.yaml are to name
set -euo pipefail
cd "$(dirname "$0")/../.."
bin=$(cd "${VENV:-.venv}/bin" && pwd)
PATH=$("$bin/python" -c 'from tokenherd.sandbox.tools import ensure_release_tools; print(ensure_release_tools())'):$PATH
version=$("$bin/python" -m hatchling version)
if [ "${TAG:-v$version}" != "v$version" ]; then
    echo "error: the tag is $TAG, but pyproject.toml has the version $version" >&2
    exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rm -rf dist

"$bin/python" -m hatchling build -t wheel -d dist >/dev/null 2>&1
cp -R deploy/chart "$scratch/chart"
sed "s|^  repository: tokenherd$|  repository: ${IMAGE:-tokenherd}|" deploy/chart/values.yaml >"$scratch/chart/values.yaml"
helm package "$scratch/chart" --version "$version" --app-version "$version" --destination dist >/dev/null
helm lint --strict --quiet "dist/tokenherd-$version.tgz"
deploy/release/plain-yaml.sh helm "dist/tokenherd-$version.tgz" >dist/install.yaml

# The wheel with the locked dependencies that it needs, as in the image. The SBOM lists just those.
sed -n 's/ *\\$//; /==/p' requirements.lock >"$scratch/pins.txt"
"$bin/uv" venv --quiet --python "$bin/python" "$scratch/venv"
"$bin/uv" pip install --quiet --python "$scratch/venv" --constraint "$scratch/pins.txt" dist/*.whl
test "$("$scratch/venv/bin/tokenherd" --version)" = "tokenherd $version"
SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet "dir:$scratch/venv/lib" --source-name tokenherd \
    --source-version "$version" --override-default-catalogers python-installed-package-cataloger \
    --output "spdx-json=dist/tokenherd-$version.spdx.json"

cd dist
shasum -a 256 -- * | tee "$scratch/sums"
mv "$scratch/sums" SHA256SUMS
