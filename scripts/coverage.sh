#!/usr/bin/env bash
# Usage: coverage.sh [PYTEST_ARGUMENT...]
# The library's line coverage under the C and Python tests. build-coverage/lines.txt lists the lines that never ran.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=build-coverage
unset PYTHONDONTWRITEBYTECODE

scripts/install-packages.sh coverage
python=$(scripts/python-env.sh full)/bin/python
CC=gcc scripts/build.sh $folder all -DPIPPIN_TESTS=ON -DPIPPIN_COVERAGE=ON
find $folder -name '*.gcda' -delete

status=0
(cd $folder && ctest --parallel 2 --output-on-failure) || status=1
# A library with counters neither links alone nor keeps to the cap on time.
PIPPIN_BUILD=$folder "$python" -m pytest --quiet --numprocesses 2 --dist loadfile \
    --ignore tests/python/project/test_install.py \
    --deselect 'tests/python/cli/test_limits.py::test_templates[steps]' "$@" || status=1
gcovr --root . --filter src/ --print-summary --fail-under-line 90 --output $folder/lines.txt $folder
exit $status
