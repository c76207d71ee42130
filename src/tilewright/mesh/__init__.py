"""The mesh target: analyse, plan, lower, check, simulate and emit."""
