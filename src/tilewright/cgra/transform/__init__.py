"""Loop transformations, after Adora (DAC 2025), and the search among them."""
