#!/usr/bin/env bash
# Runs stock clients against real processes under random faults, and checks all that they saw.
# It makes a network of its own. Arguments go to pytest: --seconds=1800 --seed=2 -s
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

use_python
use_klamm dev
need ip iproute2

LINEARIZABLE=$(mktemp)
export LINEARIZABLE
trap 'rm "$LINEARIZABLE"' EXIT
go -C "$ROOT/tests/clients/go" build -o "$LINEARIZABLE" ./linearizable

unshare --map-root-user --net --mount \
  pytest -c "$ROOT/tests/pyproject.toml" "$ROOT/tests/campaign" "$@"
