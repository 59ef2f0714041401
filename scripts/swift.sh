#!/usr/bin/env bash
# Usage: swift.sh build|test [OPTION...]
# Runs Swift's package manager against this tree's headers, its CoreML module, and the library in PIPPIN_BUILD or
# build/. Swift's products go to swift/ in that folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=${PIPPIN_BUILD:-$root/build}

if ! command -v swift >/dev/null; then
    echo "This needs Swift 6 or later, and there is no swift on the PATH." >&2
    exit 1
fi
mkdir -p "$build/swift"
printf 'Name: pippin\nDescription: The build tree\nVersion: 0\nCflags: -I%s\nLibs: -L%s -lpippin\n' \
    "${root// /\\ }/include" "${build// /\\ }" >"$build/swift/pippin.pc"
# Every package shares the folder, so that the module is built once. A cached plan would be that of the last one.
PIPPIN_SOURCE=$root PKG_CONFIG_PATH=$build/swift exec swift "$@" --scratch-path "$build/swift" \
    --disable-build-manifest-caching -debug-info-format none -Xlinker -rpath -Xlinker "$build"
