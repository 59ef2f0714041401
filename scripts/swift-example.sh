#!/usr/bin/env bash
# Usage: swift-example.sh RELEASE QUESTION
# Builds the Swift example of a release, and runs it. A release that has none gets this tree's. CONFIGURATION=debug
# builds sooner, and runs slower.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
configuration=${CONFIGURATION:-release}

if [[ ! -d ${1:-} ]]; then
    echo "RELEASE must be the folder of a release, not '${1:-}'." >&2
    exit 1
fi
package=$1/examples/swift
if [[ ! -f $package/Package.swift ]]; then
    package=$root/examples/swift
    export COREML_PACKAGE=${COREML_PACKAGE:-$1}
fi
program=Chat
[[ ! -f $1/coreml_config.json && -d $package/Sources/Chat ]] || program=Decide

"$root/scripts/swift.sh" build --package-path "$package" --configuration "$configuration" --product "$program" >&2
exec "${PIPPIN_BUILD:-$root/build}/swift/$configuration/$program" "$2"
