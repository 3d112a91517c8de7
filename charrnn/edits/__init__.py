"""Users' own code: a cell, or a changed model.py. Only files that the user has or names are run."""
