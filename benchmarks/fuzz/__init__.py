"""Random Triton kernels, run on a machine and compared with Triton's own interpreter."""
