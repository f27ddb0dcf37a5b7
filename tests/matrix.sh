#!/usr/bin/env bash
# Runs the main job, the guard, the chart and the upgrade on the oldest and on the newest supported versions.
# matrix.sh [oldest|newest] [pytest's arguments, in place of those tests]
set -euo pipefail
cd "$(dirname "$0")/.."
bin=$(cd "${VENV:-.venv}/bin" && pwd)
rows=(oldest newest)
case ${1-} in oldest | newest) rows=("$1") && shift ;; esac
[ $# -gt 0 ] || set -- -m 'not slow' tests/live/test_{healing,guard_policies,chart_install,upgrade}.py

for row in "${rows[@]}"; do
    case $row in
        oldest) python=3.11 kubernetes=1.30 nats=2.10 helm=3 ;;
        newest) python=3.15 kubernetes=1.34 nats=2.15 helm=4 ;;
    esac
    export TOKENHERD_SANDBOX_KUBERNETES=$kubernetes TOKENHERD_SANDBOX_NATS=$nats TOKENHERD_SANDBOX_HELM=$helm
    venv=.matrix/$python
    if [ ! -x "$venv/bin/python" ]; then
        found=$("$bin/python" -c "from tokenherd.sandbox.tools import ensure_python; print(ensure_python('$python'))")
        "$bin/uv" venv --quiet --python "$found" "$venv"
    fi
    "$bin/uv" pip install --quiet --python "$venv" --compile-bytecode --require-hashes --requirement requirements.lock
    "$bin/uv" pip install --quiet --python "$venv" --no-deps --no-build-isolation --editable .
    "$venv/bin/python" -m tokenherd.sandbox --versions
    "$venv/bin/pytest" -q "$@" || failed="${failed-} $row"
done
[ -z "${failed-}" ] || { echo "failed:$failed" >&2; exit 1; }
