"""Loop nests as the CGRA compiler sees them, and the transformations that make them fit a fabric."""
