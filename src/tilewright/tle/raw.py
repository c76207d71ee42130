"""TLE-Raw."""
