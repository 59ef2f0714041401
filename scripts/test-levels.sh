#!/bin/sh
# Runs the kernel and weight tests at the levels that this processor may lack: under qemu-user as arm64 with and
# without dot products and i8mm, and as x86-64 with SSE2 or AVX2 alone; and with AVX-512 and AVX-VNNI emulated by SIMDe,
# and AMX by a model in plain C.
# Usage: scripts/test-levels.sh [arm64] [x86] [simde]
# Debian packages: qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross libsimde-dev
set -eu
cd "$(dirname "$0")/.."

if [ "$(uname -sm)" != "Linux x86_64" ]; then
    echo "test-levels: skipped, since it needs x86-64 Linux"
    exit 0
fi

need() {
    command -v "$1" >/dev/null || {
        echo "test-levels: $1 is missing; install $2" >&2
        exit 1
    }
}

# check NAME [CMAKE OPTION...]
check() {
    folder=build/levels/$1
    shift
    cmake -S tests/levels -B "$folder" -G Ninja "$@" >/dev/null
    ninja -C "$folder"
    (cd "$folder" && ctest --parallel "$(nproc)" --output-on-failure --no-tests=error)
}

[ $# -gt 0 ] || set -- arm64 x86 simde
for part; do
    case $part in
    arm64)
        need aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu
        need qemu-aarch64 qemu-user
        check arm64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
            -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_EXE_LINKER_FLAGS=-static \
            -DQEMU=qemu-aarch64 -DCPUS='cortex-a53:neon;max:i8mm'
        ;;
    x86)
        need qemu-x86_64 qemu-user
        check x86 -DQEMU=qemu-x86_64 -DCPUS='qemu64,-sse3:scalar;Haswell:avx2'
        ;;
    simde)
        if grep -qw avx2 /proc/cpuinfo; then
            check simde -DSIMDE=ON -DCPUS=host:amx
        else
            echo "test-levels: SIMDe skipped, since it needs AVX2"
        fi
        ;;
    *)
        echo "usage: $0 [arm64] [x86] [simde]" >&2
        exit 2
        ;;
    esac
done
