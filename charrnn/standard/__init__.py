"""Copies of the top-level utils.py, train.py and sample.py, for an installation without them.

Don't edit these, or network/model.py. Edit the top-level files: scripts/generate.py copies them.
"""
