// Checks with Porcupine that a history of operations on znodes, read as JSON, is linearizable.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

type operation struct {
	Path string
	// Either read or write.
	Kind  string
	Value int
	// For a write: the version that it requires, or -1.
	Requires int
	// One of ok, refused and unknown.
	Outcome    string
	Version    int
	Start, End int64
}

type znode struct{ value, version int }

func step(state, input, _ any) (bool, any) {
	before, op := state.(znode), input.(operation)
	if op.Kind == "read" {
		return before == znode{op.Value, op.Version}, before
	}
	if op.Requires != -1 && op.Requires != before.version {
		return op.Outcome != "ok", before
	}
	after := znode{op.Value, before.version + 1}
	return op.Outcome == "unknown" || (op.Outcome == "ok" && op.Version == after.version), after
}

func main() {
	var all []operation
	if err := json.NewDecoder(os.Stdin).Decode(&all); err != nil {
		log.Fatal(err)
	}
	byPath := map[string][]porcupine.Operation{}
	for _, op := range all {
		if op.Outcome == "unknown" {
			op.End = math.MaxInt64
		}
		byPath[op.Path] = append(byPath[op.Path], porcupine.Operation{Input: op, Call: op.Start, Return: op.End})
	}
	model := porcupine.Model{Init: func() any { return znode{} }, Step: step}
	for path, history := range byPath {
		if result := porcupine.CheckOperationsTimeout(model, history, time.Minute); result != porcupine.Ok {
			log.Fatalf("%s: %s", path, result)
		}
	}
	fmt.Printf("%d operations on %d znodes are linearizable\n", len(all), len(byPath))
}
