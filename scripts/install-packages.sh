#!/usr/bin/env bash
# Usage: install-packages.sh build|test|coverage|package
# Installs the Debian or Ubuntu packages for whatever is missing. What is present, from any source, is left alone.
set -euo pipefail

missing=()
program() { command -v "$1" >/dev/null || missing+=("$2"); }
library() { pkg-config --exists "$1" 2>/dev/null || missing+=("$2"); }

echo '#include <stdio.h>' | "${CC:-cc}" -E - >/dev/null 2>&1 || missing+=(gcc libc6-dev)
program cmake cmake
program ninja ninja-build
program pkg-config pkg-config
library libpcre2-8 libpcre2-dev
library libutf8proc libutf8proc-dev
library libcrypto libssl-dev
library yaml-0.1 libyaml-dev
library zlib zlib1g-dev
library libcurl libcurl4-openssl-dev
library libedit libedit-dev
library libmicrohttpd libmicrohttpd-dev
library libzstd libzstd-dev
if command -v apt-get >/dev/null; then # Elsewhere the build does without Vulkan, and says so.
    program glslangValidator glslang-tools
    library vulkan libvulkan-dev
fi
if [[ -f /etc/debian_version && ! -s /etc/ssl/certs/ca-certificates.crt ]]; then
    missing+=(ca-certificates)
fi

if [[ $1 == coverage ]]; then program gcovr gcovr; fi
if [[ $1 == test || $1 == coverage ]]; then
    library cmocka libcmocka-dev
    program espeak-ng espeak-ng
    program shellcheck shellcheck
    if [[ $(uname -sm) == "Linux x86_64" ]]; then
        program qemu-aarch64 qemu-user
        program aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu
        [[ -f /usr/aarch64-linux-gnu/include/stdio.h ]] || missing+=(libc6-dev-arm64-cross)
        [[ -d /usr/include/simde ]] || missing+=(libsimde-dev)
    fi
    if command -v apt-get >/dev/null; then
        compgen -G '/usr/share/vulkan/icd.d/lvp_icd*' >/dev/null || missing+=(mesa-vulkan-drivers)
        compgen -G '/usr/share/vulkan/explicit_layer.d/*validation*' >/dev/null || missing+=(vulkan-validationlayers)
    fi
    # Elsewhere than on Debian the package may be a snap; the tests of the page then skip without it.
    if grep -qsx ID=debian /etc/os-release; then program chromium chromium; fi
    python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3 python3-venv)
fi
if [[ $1 == package && -f /etc/debian_version ]]; then
    program dpkg-shlibdeps dpkg-dev
    program file file
    python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3 python3-venv)
fi

((${#missing[@]})) || exit 0
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]}" >/dev/null; then
    echo "Please install these Debian packages, or your system's equivalents: ${missing[*]}" >&2
    exit 1
fi
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
