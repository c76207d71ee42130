"""Benchmarks of the CGRA target."""
