"""The one error that users are meant to read."""


class SortgateError(Exception):
    """Says what is wrong, where, and what to do. Commands print it without a traceback."""
