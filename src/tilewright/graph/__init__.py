"""Whole models: tensors defined element by element, fused into kernels and sent to a device one after another."""
