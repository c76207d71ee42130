"""Design-space exploration: the search for the machines that run a workload best for their area."""
