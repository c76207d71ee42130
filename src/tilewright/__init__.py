"""Tilewright: a compiler for spatial accelerators."""
