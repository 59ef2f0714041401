#!/usr/bin/env bash
# Writes the source package, and a wheel that carries the libraries it needs, to build/dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/build/wheel-tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check -r packaging/requirements.txt
export PATH=$tools/bin:$PATH

# The wheel is built from the source package, which shows that to be complete.
python -m build --outdir "$scratch"
mkdir -p build/dist
mv "$scratch"/*.tar.gz build/dist/
if [[ $(uname) == Darwin ]]; then
    delocate-wheel --wheel-dir build/dist "$scratch"/*.whl
else
    auditwheel repair --wheel-dir build/dist "$scratch"/*.whl
fi
