"""These share one copy of examples/plaintext.yaml, and leave it Ready."""
