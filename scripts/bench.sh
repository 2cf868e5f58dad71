#!/usr/bin/env bash
# Measures Klamm beside its peers, prints the ratios, and puts them into docs/performance.md.
#   bench.sh                  every suite, which takes about an hour and 20 GiB of disk
#   bench.sh SUITE [OPTION]   one of them; the other rows keep their last results. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

use_python
use_peers
use_klamm release
need openssl openssl
results=$CACHE/results.json
python=(env "PYTHONPATH=$ROOT/tests" "KLAMM_BIN=$KLAMM_BIN" python -B)

measure() {
  local compare=("${python[@]}" "$ROOT/benches/compare.py" --results "$results" "$@")
  [[ $1 == kubernetes ]] || { "${compare[@]}"; return; }
  image=$(mktemp)
  trap 'rm "$image"; lab down' EXIT
  {
    "$ROOT/scripts/image.sh" "$image"
    lab up
    lab load "$image"
    lab exec helm install --wait klamm "$ROOT/charts/klamm"
  } >&2
  lab exec "${compare[@]}"
}

if (($#)); then
  measure "$@"
else
  for suite in traffic coordinator start faults kubernetes; do measure "$suite"; done
fi
"${python[@]}" "$ROOT/benches/report.py" "$results"
