"""Training. plan.py decides what to do, step.py does one step of it, and loop.py repeats that."""
