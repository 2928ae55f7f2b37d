"""Errors in the input. A plain `ValueError` describes a value, and its caller adds the cell."""


class InputError(Exception):
    """The file or an option is unusable, so nothing is sent."""


class RowError(Exception):
    """One row is refused. The message names the cells and the cause."""
