"""Machines as data: the schema of a machine file, and the presets."""
