#!/bin/bash
# The Docker image's entry point: the self-test, and then the benchmark, which takes the arguments.
set -euo pipefail
results=$(realpath -m "${RESULTS:-results}")
if ! mkdir -p "$results" || [[ ! -w $results ]]; then
    echo "$results cannot be written. Mount a folder of yours there, and add --user \$(id -u) to docker run." >&2
    exit 2
fi
cd "$(dirname "$0")/.."
python -m daliload selftest | tee "$results/selftest.txt"
python -m benchmarks --out "$results" "$@"
