#!/usr/bin/env bash
# Builds stoker, installs BentoML once, and times requests: bench/online.sh [--seconds N]
# STOKER_BENCH_PYTHON names a Python that has reference/requirements.txt, bentoml and psutil already.
set -euo pipefail
cd "$(dirname "$0")/.."
work=${STOKER_BENCH_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/stoker-bench}

python=${STOKER_BENCH_PYTHON:-$work/online/bin/python}
if [[ -z ${STOKER_BENCH_PYTHON:-} ]]; then
  [[ -x $python ]] || python3 -m venv "$work/online"
  "$python" -m pip install --quiet -r reference/requirements.txt bentoml psutil
fi
export STOKER_BENCH_BIN=${STOKER_BENCH_BIN:-$work/bin}
go build -ldflags='-s -w' -o "$STOKER_BENCH_BIN/" ./cmd/... ./bench/online_load github.com/nats-io/nats-server/v2
exec "$python" bench/online.py "$@"
