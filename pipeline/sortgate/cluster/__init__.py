"""`predict --engine ray`: cut the inputs into pieces, and have Ray's workers write a Parquet file for each.

Only the description of a piece and its counts pass through Ray. A worker reads the rows itself, with the
reader of plain `predict`, so memory stays flat and the decisions are the same. A piece's file is named by
its number, so a piece that is done again replaces its own rows.
"""
