#!/usr/bin/env bash
# Usage: same-bits.sh COMMIT [PYTEST_ARGUMENT...]
# Builds COMMIT beside the working tree, and checks that both compute the same bits and convert to the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=$(git rev-parse --verify "$1^{commit}")
shift
base=$PWD/build/commits/$commit
unset PYTHONDONTWRITEBYTECODE

scripts/install-packages.sh test
python=$(scripts/python-env.sh full)/bin/python
mkdir -p "$base"
[[ -f $base/build/CMakeCache.txt ]] || git archive "$commit" | tar -x -C "$base"
for target in pippin_command probe_sequence; do
    "$base/scripts/build.sh" build $target -DPIPPIN_TESTS=ON
    scripts/build.sh build $target -DPIPPIN_TESTS=ON
done
PIPPIN_BASE_BUILD=$base/build "$python" -m pytest --quiet tests/python/project/same_bits.py "$@"
