"""What the reader refuses. The model applies its own, lower, limit on characters later."""

MAX_DOCUMENT_BYTES = 200_000_000
MAX_PDF_PAGES = 5_000
MAX_DOCX_UNPACKED_BYTES = 500_000_000
MAX_XLSX_UNPACKED_BYTES = 2_000_000_000

MAX_TEXT_CHARS = 20_000_000
"""One cell, or the text of one document. A longer one is `oversized`."""

MAX_LINE_CHARS = 100_000_000
"""One line or quoted cell of a text table. A longer one stops the table: it is too long to hold."""

HEADER_SEARCH_ROWS = 30
"""Non-blank rows from which a table's header is worked out."""

KEY_SEARCH_ROWS = 1_000
"""JSON Lines rows in which a named column must appear at least once."""
