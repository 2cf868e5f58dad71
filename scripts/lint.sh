#!/usr/bin/env bash
# Checks the Rust, the Python, the shell scripts and the chart. scripts/test-clients.sh checks the
# Go and the Java as it builds them.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

use_python
ruff check --config tests/pyproject.toml tests benches examples scripts
ruff format --check --config tests/pyproject.toml tests benches examples scripts
mypy --config-file tests/pyproject.toml tests/harness benches scripts
scripts/mutants.py --check
scripts/reference.py | diff docs/resources.md - || { echo "run scripts/generate.sh" >&2; exit 1; }

need shellcheck shellcheck
shellcheck .ci/run scripts/*.sh scripts/kube-lab

use_helm
helm lint --strict --quiet charts/klamm

cargo fmt --check
cargo clippy --locked --quiet --all-targets -- -D warnings
