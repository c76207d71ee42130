"""The kernel IR: its operations, its passes and its reference interpreter."""
