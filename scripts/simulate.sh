#!/usr/bin/env bash
# simulate.sh FIRST END [TEST]: runs the simulation for these seeds, optimized and on every core.
set -euo pipefail
cd "$(dirname "$0")/.."

# Crashed brokers are never freed whole, so each process takes only so many seeds.
readonly CHUNK=500
first=${1:?the first seed} end=${2:?the seed after the last} test=${3:-no_seed_breaks_a_guarantee}

program=$(cargo test --locked --profile simulation --lib --no-run 2>&1 | tee /dev/stderr |
  sed -n 's/^ *Executable.*(\(.*\))$/\1/p')
# shellcheck disable=SC2016
for ((seed = first; seed < end; seed += CHUNK)); do
  echo "$seed..$((seed + CHUNK < end ? seed + CHUNK : end))"
done | xargs -P "$(nproc)" -I RANGE bash -c '
  said=$(KLAMM_SEEDS=RANGE "$0" "$1" 2>&1) && grep -q "ok. [1-9]" <<<"$said" || { echo "$said"; exit 255; }
' "$program" "$test"
echo "seeds $first..$end pass"
