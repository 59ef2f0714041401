#!/usr/bin/env bash
# Usage: build.sh FOLDER TARGET [CMAKE_OPTION...]
# Configures FOLDER when it is new or options are given, then builds TARGET.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1 target=$2
shift 2

if [[ ! -f $folder/CMakeCache.txt ]] && command -v ninja >/dev/null; then
    set -- -G Ninja "$@"
fi
if (($#)) || [[ ! -f $folder/build.ninja && ! -f $folder/Makefile ]]; then
    if ! cmake -S . -B "$folder" --log-level=WARNING "$@" >/dev/null; then
        echo "Configuring failed. If a tool or library is missing, \`make deps\` installs it." >&2
        exit 1
    fi
fi
cmake --build "$folder" --target "$target" --parallel "$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
