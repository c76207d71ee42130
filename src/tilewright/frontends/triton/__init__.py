"""Triton as a front end. Every `import triton` imports this package, so it imports nothing itself."""
