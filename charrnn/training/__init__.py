"""Training: run.py leads to launch.py, which sets up loop.py, which repeats step.py."""
