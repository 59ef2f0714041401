#!/bin/sh
# Usage: newer-vulkan.sh [install]
# Prints the folder of a shader compiler, headers and a lavapipe that know cooperative matrices, or nothing. Debian 12's
# are too old, so they come from conda-forge where micromamba exists.
set -eu
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/pippin-dev/lavapipe

if [ "${1:-}" = install ] && [ ! -x "$prefix/bin/glslangValidator" ] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        'glslang>=16' libvulkan-headers 'mesa-lavapipe>=26' >&2 ||
        echo "newer-vulkan: not installed, so the cooperative matrices will be skipped" >&2
fi
[ ! -x "$prefix/bin/glslangValidator" ] || echo "$prefix"
