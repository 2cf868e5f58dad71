#!/usr/bin/env bash
# Writes a container image without Docker, as an archive that `kind load image-archive`,
# `docker load` and `ctr images import` read.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

usage() {
  cat <<'USAGE'
image.sh OUT.tar                  localhost/klamm:dev, from $KLAMM_BIN or else a release build
image.sh OUT.tar NAME PROGRAM...  the image NAME with these programs in /bin; it runs the first
USAGE
  exit 2
}

if (($# == 0 || $# == 2)) || [[ $1 == -* ]]; then usage; fi
out=$1 name=${2:-localhost/klamm:dev}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p "$work/root/bin"
need strip binutils

# Copies PROGRAM into the image as /bin/NAME, with the shared libraries that it loads.
add() { # PROGRAM NAME
  local library arrow path
  if [[ $(head -c4 "$1" | tail -c3) != ELF ]]; then
    echo "image.sh: $1 is not a Linux program; on other systems use the Dockerfile" >&2
    exit 1
  fi
  strip -o "$work/root/bin/$2" "$1"
  chmod 755 "$work/root/bin/$2"
  # For a static program, ldd fails and names nothing. Only the loader, which has no arrow, must
  # keep its path: this machine may find the others through a cache that the image lacks.
  ldd "$1" 2>/dev/null >"$work/libraries" || true
  while read -r library arrow path _; do
    if [[ $arrow != '=>' ]]; then path=$library; fi
    [[ $path == /* ]] || continue
    [[ $library == /* ]] || library=/lib/$library
    install -D "$path" "$work/root$library"
  done <"$work/libraries"
}

if (($# == 1)); then
  use_klamm release
  entrypoint=klamm
  add "$KLAMM_BIN" klamm
else
  entrypoint=${3##*/}
  for program in "${@:3}"; do add "$program" "${program##*/}"; done
fi

case $(uname -m) in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) architecture=$(uname -m) ;;
esac

tar -C "$work/root" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$work/layer.tar" .
cat >"$work/config.json" <<JSON
{"architecture": "$architecture", "os": "linux",
 "config": {"User": "65532:65532", "Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"],
            "Entrypoint": ["/bin/$entrypoint"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)"]}}
JSON
cat >"$work/manifest.json" <<JSON
[{"Config": "config.json", "RepoTags": ["$name"], "Layers": ["layer.tar"]}]
JSON
tar -C "$work" -c manifest.json config.json layer.tar >"$out"
echo "wrote $name to $out"
