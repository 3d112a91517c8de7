"""The one exception that the package raises on purpose."""


class CharRNNError(Exception):
    """A problem that the user can mend. Its message names the cause and the fix."""
