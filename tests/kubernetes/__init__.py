"""Tests on real Kubernetes; scripts/test-kubernetes.sh runs them."""
