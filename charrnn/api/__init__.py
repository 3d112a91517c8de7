"""The Python API, which ties the parts together. The commands use nothing else."""
