"""Other projects' kernels, run unmodified on a machine and compared with torch."""
