"""The one reader behind training, `evaluate` and `predict`: tables, documents and folders, as a stream.

A bad row or document becomes a record with a `problem`, so a batch goes on. A table that cannot be read, or
could be read in two ways, raises `SortgateError`.

`reader` walks paths, and `formats` picks the function that reads each file and says how to add one.
"""

from sortgate.inputs.reader import read, read_stdin
from sortgate.inputs.records import Columns, Problem, Record

__all__ = ["Columns", "Problem", "Record", "read", "read_stdin"]
