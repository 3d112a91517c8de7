"""From flags, a saved run and a corpus to one frozen `Plan`. Start at request.py.

Nothing here writes to the run's folder, or starts TensorFlow unless model.py has the cell. So a
mistake costs no time and no files.
"""
