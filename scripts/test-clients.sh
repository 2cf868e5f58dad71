#!/usr/bin/env bash
# Runs stock Kafka and ZooKeeper clients against Klamm. Arguments go to pytest.
# --against=zookeeper puts the brokers on Apache ZooKeeper instead of running `klamm dev`, and
# --against=kafka runs Apache Kafka, to check the tests themselves.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

use_python
use_peers
use_klamm dev
need kcat kcat

clients=$ROOT/tests/clients
CLIENT_PROGRAMS=$(mktemp -d)
export CLIENT_PROGRAMS
trap 'rm -rf "$CLIENT_PROGRAMS"' EXIT

# -path and -classfile: some of the jars name others, and annotations, that they do not need.
javac --release 25 -Xlint:all,-path,-classfile -Werror -cp "$PEER_CLASSPATH" -d "$CLIENT_PROGRAMS" \
  "$clients"/java/*.java "$ROOT"/benches/java/*.java
gofmt -d "$clients/go" | (! grep .)
go -C "$clients/go" vet ./...
go -C "$clients/go" build -o "$CLIENT_PROGRAMS" ./...

pytest -c "$ROOT/tests/pyproject.toml" "$clients" "$@"
