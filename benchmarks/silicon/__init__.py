"""The simulator against measurements of real cards."""
