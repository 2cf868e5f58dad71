# Sourced by the other scripts: installs what they need, once.
# shellcheck shell=bash

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${KLAMM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/klamm}
mkdir -p "$CACHE"

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

lab() { as_root env "PATH=$PATH" "$ROOT/scripts/kube-lab" "$@"; }

# Installs the Debian PACKAGE... unless COMMAND exists.
need() { # COMMAND PACKAGE...
  command -v "$1" >/dev/null && return
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${@:2}" >/dev/null
}

# Names a place in the cache that changes whenever FILE does.
cached_for() { # NAME FILE
  echo "$CACHE/$1-$(sha256sum <"$2" | cut -c1-12)"
}

use_helm() {
  command -v helm >/dev/null && return
  [[ -d $CACHE/helm/bin ]] || micromamba create -y -q -p "$CACHE/helm" -c conda-forge kubernetes-helm
  export PATH=$CACHE/helm/bin:$PATH
}

# Puts Prometheus and promtool on PATH. Installing the package would also start a server.
use_prometheus() {
  local folder=$CACHE/prometheus
  if [[ ! -x $folder/usr/bin/promtool ]]; then
    as_root apt-get update -qq
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb .)
  fi
  export PATH=$folder/usr/bin:$PATH
}

# Puts the Python of the tests, with its packages, on PATH.
use_python() {
  local requirements=$ROOT/tests/requirements.txt venv
  venv=$(cached_for python "$requirements")
  if [[ ! -e $venv/complete ]]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check -r "$requirements"
    touch "$venv/complete"
  fi
  export PATH=$venv/bin:$PATH
}

# Exports PEER_CLASSPATH: Apache Kafka with its client and tools, and Apache ZooKeeper.
use_peers() {
  local pom=$ROOT/tests/peers/pom.xml jars
  jars=$(cached_for jars "$pom")
  if [[ ! -e $jars/complete ]]; then
    mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$jars"
    touch "$jars/complete"
  fi
  export PEER_CLASSPATH="$jars/*"
}

# Exports KLAMM_BIN, building it with the cargo PROFILE unless the caller has set it.
use_klamm() { # dev | release
  [[ -z ${KLAMM_BIN:-} ]] || return 0
  cargo build --locked --manifest-path "$ROOT/Cargo.toml" --profile "$1"
  export KLAMM_BIN=${CARGO_TARGET_DIR:-$ROOT/target}/${1/dev/debug}/klamm
}
