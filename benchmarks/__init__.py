"""Benchmarks. A regular package, so that no installed one of this name can hide it."""
