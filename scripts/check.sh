#!/usr/bin/env bash
# Usage: check.sh test|quick|lint|format
set -euo pipefail
cd "$(dirname "$0")/.."
mode=$1
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
unset PYTHONDONTWRITEBYTECODE # uv installs no bytecode, so every import of torch would compile it again.

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

has_swift() { command -v swift >/dev/null; }

# Usage: sources PATTERN. New files count too, and a checkout need not be a Git repository.
sources() {
    find . \( -path './build*' -o -name '.?*' \) -prune -o -type f -name "$1" -print | sort
}

# Usage: build FOLDER TARGET [CMAKE_OPTION...]
build() {
    step "Building $2 in $1/"
    scripts/build.sh "$@" -DPIPPIN_TESTS=ON -DPIPPIN_WERROR=ON -DPIPPIN_VULKAN_PREFIX="$(scripts/newer-vulkan.sh)"
}

# Usage: in_background NICENESS COMMAND... One at a time; `finish_background` prints its output and fails if it did.
in_background() {
    mkdir -p build
    set -m # A process group of its own, so that it can be reniced and stopped as a whole.
    "${@:2}" </dev/null >build/background.log 2>&1 &
    set +m
    background=$!
    trap 'kill -- "-$background" 2>/dev/null || true' EXIT
    renice -n "$1" -g "$background" >/dev/null || true # It may have ended already.
}

finish_background() {
    local status=0
    wait "$background" || status=$?
    trap - EXIT
    cat build/background.log
    return $status
}

# Usage: lint_quickly quick|full, the set of Python packages to install first.
lint_quickly() {
    venv=$(scripts/python-env.sh "$1")
    step "clang-format, ruff, mypy, shellcheck, swift-format"
    sources '*.[ch]' | xargs "$venv/bin/clang-format" --dry-run --Werror
    "$venv/bin/ruff" check --quiet .
    "$venv/bin/ruff" format --quiet --diff .
    sources '*.py' | grep -v '^./tests/' | xargs "$venv/bin/mypy"
    sources '*.sh' | xargs shellcheck .ci/run
    if has_swift; then sources '*.swift' | xargs swift format lint --strict; else echo "Skipped swift-format: no swift."; fi
}

# Installing mostly waits for the network, and the linters use one core.
lint_and_build() {
    in_background 0 lint_quickly "$1"
    build build all
    finish_background
    venv=$(scripts/python-env.sh "$1")
}

tidy() {
    step "clang-tidy"
    if ! sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' build/compile_commands.json | sort -u | tr '\n' '\0' |
        xargs -0 -P "$jobs" -n 8 "$venv/bin/clang-tidy" -p build --quiet >build/clang-tidy.log 2>&1; then
        grep -A 2 'error:' build/clang-tidy.log || true
        echo "clang-tidy failed. build/clang-tidy.log has the paths to its findings."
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

# None of this waits on a clock, so it can take just the time that the Python tests leave idle.
compile_and_analyse() {
    tidy
    build build-sanitize c_tests -DPIPPIN_SANITIZE=address,undefined
    step "Kernel levels that this processor may lack"
    scripts/test-levels.sh
}

scripts/install-packages.sh test

case $mode in
format)
    venv=$(scripts/python-env.sh quick)
    sources '*.[ch]' | xargs "$venv/bin/clang-format" -i
    "$venv/bin/ruff" check --quiet --fix --select I .
    "$venv/bin/ruff" format --quiet .
    if has_swift; then sources '*.swift' | xargs swift format --in-place; fi
    exit
    ;;
lint)
    lint_and_build quick
    tidy
    ;;
quick)
    lint_and_build quick
    c_tests build
    # Only these files are collected, because the others import torch.
    # shellcheck disable=SC2046
    python_tests -m quick $(grep -rl --include='test_*.py' 'mark\.quick' tests/python | sort)
    ;;
test)
    scripts/newer-vulkan.sh install >/dev/null
    lint_and_build full
    c_tests build
    build build pippin_tsan
    in_background 19 compile_and_analyse
    python_tests
    finish_background
    c_tests build-sanitize
    ;;
*)
    echo "Usage: $0 test|quick|lint|format" >&2
    exit 2
    ;;
esac
step "Passed"
