#!/usr/bin/env bash
# Installs Klamm outside the checkout, from Git and from its crate, and runs the README with each.
# Arguments go to `cargo install`; --debug is quicker.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}

cargo package --locked --no-verify --manifest-path "$ROOT/Cargo.toml"
tar -xf "$CARGO_TARGET_DIR"/package/klamm-*.crate
for source in "--git=file://$ROOT" "--path=$(echo klamm-*)"; do
  cargo install --locked --force --root . "$source" "$@"
  KLAMM_BIN=$work/bin/klamm "$ROOT/scripts/test-clients.sh" -q -k test_readme
done
