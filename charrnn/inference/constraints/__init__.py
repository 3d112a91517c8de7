"""Constrained decoding: rules that a sample must satisfy, applied while it is generated.

Each constraint is an automaton that says which tokens may come next. It knows nothing about the
network, the search or the other constraints. `Constraints` in base.py combines them.
"""
