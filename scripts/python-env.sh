#!/usr/bin/env bash
# Usage: python-env.sh quick|full
# Brings the tests' Python environment up to date and prints its folder. `full` adds the oracles, about 5.5 GB.
set -euo pipefail
cd "$(dirname "$0")/../tests"
venv=${PIPPIN_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/pippin-dev/venv}

create() {
    # The pinned torch, numpy and coremltools have wheels for these versions.
    for python in python3 python3.11 python3.12 python3.13; do
        if "$python" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
            "$python" -m venv "$venv"
            return
        fi
    done
    echo "The tests need Python 3.11, 3.12 or 3.13 with its venv module." >&2
    exit 1
}

install() {
    local uv=uv # Several times faster than pip on the oracles.
    if ! uv --version >/dev/null 2>&1; then
        uv=$venv/bin/uv
        [[ -x $uv ]] || "$venv/bin/python" -m pip install --quiet uv
    fi
    "$uv" pip install --quiet --python "$venv/bin/python" --constraint requirements-pins.txt "$@"
}

stamp=$venv/pippin-$1.stamp
wanted=$(cat requirements*.txt | cksum)
if [[ $(cat "$stamp" 2>/dev/null) != "$wanted" ]]; then
    echo "Installing the $1 set of Python packages in $venv"
    [[ -x $venv/bin/python ]] || create
    if [[ $1 == full ]]; then
        install -r requirements.txt
        install --no-deps -r requirements-no-deps.txt
    else
        install -r requirements-quick.txt
    fi
    echo "$wanted" >"$stamp"
fi >&2
echo "$venv"
