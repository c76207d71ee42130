"""The `tle` dialect, its checker, and the passes that turn it into plain kernel IR."""
