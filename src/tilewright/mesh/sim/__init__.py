"""The simulator: runs a lowered program, for its time and for its values."""
