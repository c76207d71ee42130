"""Upstream MLIR, in and out: `launches` runs an affine, scf and linalg function, and `export` writes one."""
