"""Benchmarks of design-space exploration."""
