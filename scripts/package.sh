#!/usr/bin/env bash
# package.sh FOLDER: writes the binary's archive, the image and the chart for this kind of machine.
# On GitHub, the chart names the image that the release workflow publishes.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

out=${1:?a folder}
use_helm
use_klamm release
version=$("$KLAMM_BIN" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir -p "$out"

"$ROOT/scripts/image.sh" "$out/image-$(uname -m).tar"
strip -o "$work/klamm" "$KLAMM_BIN"
ln -s klamm "$work/kubectl-klamm"
tar -czf "$out/klamm-$version-linux-$(uname -m).tar.gz" -C "$work" klamm kubectl-klamm -C "$ROOT" LICENSE

cp -r "$ROOT/charts/klamm" "$work/chart"
if owner=${GITHUB_REPOSITORY_OWNER:-} && [[ $owner ]]; then
  sed -i "s|repository: .*|repository: ghcr.io/${owner,,}/klamm|; s|tag: .*|tag: $version|" "$work/chart/values.yaml"
fi
helm package "$work/chart" --version "$version" --app-version "$version" --destination "$out"
