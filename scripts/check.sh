#!/usr/bin/env bash
# Usage: check.sh test|quick|lint|format
set -euo pipefail
cd "$(dirname "$0")/.."
mode=$1
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
unset PYTHONDONTWRITEBYTECODE # uv installs no bytecode, so every import of torch would compile it again.

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Usage: sources PATTERN. New files count too, and a checkout need not be a Git repository.
sources() {
    find . \( -path './build*' -o -name '.?*' \) -prune -o -type f -name "$1" -print | sort
}

build() {
    step "Building $1/"
    scripts/build.sh "$1" all -DPIPPIN_TESTS=ON -DPIPPIN_WERROR=ON "${@:2}"
}

lint_quickly() {
    step "clang-format, ruff, mypy, shellcheck"
    sources '*.[ch]' | xargs "$venv/bin/clang-format" --dry-run --Werror
    "$venv/bin/ruff" check --quiet .
    "$venv/bin/ruff" format --quiet --diff .
    local typed
    if typed=$(sources '*.py' | grep -v '^./tests/'); then
        xargs "$venv/bin/mypy" <<<"$typed"
    else
        echo "mypy: skipped, since all Python here is tests"
    fi
    sources '*.sh' | xargs shellcheck .ci/run
}

tidy() {
    step "clang-tidy"
    if ! sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' build/compile_commands.json | sort -u | tr '\n' '\0' |
        xargs -0 -P "$jobs" -n 8 "$venv/bin/clang-tidy" -p build --quiet >build/clang-tidy.log 2>&1; then
        grep -v 'warnings\? generated' build/clang-tidy.log
        return 1
    fi
}

c_tests() {
    step "C tests in $1/"
    (cd "$1" && ctest --parallel "$jobs" --output-on-failure --no-tests=error)
}

python_tests() {
    step "Python tests"
    # A file's tests stay on one worker, so its slow fixtures are made once.
    "$venv/bin/python" -m pytest --quiet --numprocesses 2 --dist loadfile --durations 10 "$@"
}

scripts/install-packages.sh test
venv=$(scripts/python-env.sh "$([[ $mode == test ]] && echo full || echo quick)")

case $mode in
format)
    sources '*.[ch]' | xargs "$venv/bin/clang-format" -i
    "$venv/bin/ruff" check --quiet --fix --select I .
    "$venv/bin/ruff" format --quiet .
    exit
    ;;
lint)
    lint_quickly
    build build
    tidy
    ;;
quick)
    lint_quickly
    build build
    c_tests build
    # Only these files are collected, because the others import torch.
    # shellcheck disable=SC2046
    python_tests -m quick $(grep -rl --include='test_*.py' 'mark\.quick' tests/python | sort)
    ;;
test)
    lint_quickly
    build build
    c_tests build
    tidy
    build build-sanitize -DPIPPIN_SANITIZE=address,undefined
    c_tests build-sanitize
    step "Kernel levels that this processor may lack"
    scripts/test-levels.sh
    step "Building the server under ThreadSanitizer"
    scripts/build.sh build pippin_tsan
    python_tests
    ;;
*)
    echo "Usage: $0 test|quick|lint|format" >&2
    exit 2
    ;;
esac
step "Passed"
