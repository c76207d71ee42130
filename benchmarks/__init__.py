"""Benchmarks and baselines. They are not part of the package."""
