"""The Python API, which ties the parts together. The commands are thin users of it."""
