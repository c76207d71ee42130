"""Other planners, restated as producers of our plans."""
