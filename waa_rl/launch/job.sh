#!/usr/bin/env bash
# Runs a job on this machine: checks the GPUs, installs what is missing, and starts it.
# Usage, in the job's folder: job.sh GPUS PYTHON BACKEND. The environments are shared by the folders beside it.
set -euo pipefail
gpus=$1 python=$2 backend=$3
shared=$(dirname "$PWD")

fail() {
    echo "error: $*" >&2
    exit 1
}
recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
ready() { "$1" -m pip install --dry-run --no-index --quiet -r requirements.txt >/dev/null 2>&1; }

if ((gpus)); then
    drivers=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep '^[0-9]') || true
    found=$(grep -c . <<<"$drivers") || true
    ((found >= gpus)) || fail "The job needs $gpus GPU(s), and nvidia-smi finds $found on $(uname -n). Check the driver, or choose another hardware profile."
    # Later wheels are built for CUDA 13, which an older driver cannot run.
    ((${drivers%%.*} >= 580)) || grep -q '^torch<' requirements.txt || echo 'torch<2.11' >>requirements.txt
fi

exec 8>"$shared/setup.lock"
flock 8
if ! { recent "$python" && ready "$python"; }; then
    if ! recent "$shared/venv/bin/python" || ! [ -x "$shared/venv/bin/pip" ]; then
        if recent "$python"; then
            "$python" -m venv --clear "$shared/venv" || fail "$python cannot make a virtual environment. Install python3-venv."
        elif uv=$(PATH=$PATH:~/.local/bin command -v uv); then
            "$uv" venv --clear --seed --python 3.11 "$shared/venv"
        else
            fail "launch.python=$python is not Python 3.11 or newer on $(uname -n). Name one that is, or install uv there."
        fi
    fi
    python=$shared/venv/bin/python
    if ! ready "$python"; then
        echo "Installing into $shared/venv. This happens once, and takes some minutes."
        "$python" -m pip install --quiet -r requirements.txt
    fi
fi
if [ "$backend" = verl ] && ! grep -q '"python": "' settings.json; then
    data=code/waa_rl/_data
    wanted=$(cat $data/Makefile $data/requirements/* | sha256sum)
    if [ "$(cat "$shared/venv-verl/made-from" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing the engine into $shared/venv-verl. This happens once, and may take an hour."
        PIP_QUIET=1 make -s -C $data verl-env PYTHON="$(printf %q "$python")" VERL_ENV="$shared/venv-verl"
        echo "$wanted" >"$shared/venv-verl/made-from"
    fi
    export VAGEN_PYTHON=$shared/venv-verl/bin/python
fi
exec 8>&-

PYTHONPATH=$PWD/code PYTHONUNBUFFERED=1 exec "$python" -P -m waa_rl.worker
