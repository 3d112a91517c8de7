"""The Python API, which ties the other packages together. The commands use nothing else."""
