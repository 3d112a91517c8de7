"""What a text must be, applied while it is drawn.

Each constraint is an automaton that says which tokens may come next, and knows nothing of the
network or of the others. guide.py combines them, and choosing.py makes them from the flags.
"""
