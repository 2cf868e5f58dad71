#!/usr/bin/env bash
# Runs tests/kubernetes on real Kubernetes. It never uses the current context.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

usage() {
  cat <<'USAGE'
test-kubernetes.sh [--context NAME --load COMMAND] [-- PYTEST-ARGUMENT...]

Without --context it starts a cluster of its own with kube-lab, and takes it down afterwards.
  --context NAME   the kubeconfig context of a cluster that does not have Klamm installed
  --load COMMAND   puts an image archive, its last argument, on every node; for kind:
                   --context kind-kind --load 'kind load image-archive'
USAGE
  exit 2
}

context='' load=''
while (($#)); do
  case $1 in
    --context | --load) [[ -n ${2:-} ]] || usage; declare "${1#--}=$2"; shift 2 ;;
    --) shift; break ;;
    *) usage ;;
  esac
done
[[ ${context:+given} == "${load:+given}" ]] || usage
for tool in ${context:+kubectl helm}; do
  command -v "$tool" >/dev/null || { echo "test-kubernetes.sh: needs $tool on PATH" >&2; exit 1; }
done

need kcat kcat
need lua5.1 lua5.1
use_prometheus
use_python
use_peers
use_klamm dev

images=$(mktemp -d)
clean_up() {
  rm -rf "$images"
  [[ -n $context ]] || lab down
}
trap clean_up EXIT

"$ROOT/scripts/image.sh" "$images/klamm.tar"
"$ROOT/scripts/image.sh" "$images/next.tar" localhost/klamm:next "$KLAMM_BIN"
"$ROOT/scripts/image.sh" "$images/tools.tar" localhost/klamm-tools:dev /bin/sleep /bin/sh "$(command -v kcat)"

if [[ -z $context ]]; then
  lab up
  load='lab load'
fi
for archive in "$images"/*.tar; do eval "$load ${archive@Q}"; done

ln -s "$(realpath "$KLAMM_BIN")" "$images/kubectl-klamm"
PATH=$images:$PATH
tests=(pytest -c "$ROOT/tests/pyproject.toml" -p no:cacheprovider "$ROOT/tests/kubernetes" "$@")
if [[ -n $context ]]; then
  KLAMM_TEST_CONTEXT=$context "${tests[@]}"
else
  lab exec env KLAMM_TEST_CONTEXT=lab "PEER_CLASSPATH=$PEER_CLASSPATH" PYTHONDONTWRITEBYTECODE=1 "${tests[@]}"
fi
