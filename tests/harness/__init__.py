"""Starts Klamm and its Apache peers for the client tests and the benchmark."""
