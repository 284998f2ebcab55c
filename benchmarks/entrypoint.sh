#!/bin/bash
# The Docker image's entry point: the self-test, and then the benchmark, which takes the arguments.
set -euo pipefail
results=$(realpath -m "${RESULTS:-results}")
cd "$(dirname "$0")/.."
exec python -m benchmarks --selftest --out "$results" "$@"
