"""Our plans beside the baselines, on the mesh workloads."""
