"""The limits that keep any file from taking 1 GB of memory. The model has a lower limit of its own.

A parsed value takes far more memory than its bytes, so most formats have a count as well as a size.
`python -m benchmarks.readers` measures files on both sides of each limit.
"""

MAX_TEXT_CHARS = 20_000_000
"""One cell, or the text of one document. A longer one is `oversized`."""

MAX_DOCUMENT_BYTES = 200_000_000
MAX_HTML_BYTES = 40_000_000
MAX_HTML_TAGS = 2_000_000
MAX_HTML_DEPTH = 100_000
MAX_STYLE_CHARS = 1_000_000
MAX_RTF_BYTES = 20_000_000
MAX_RTF_GROUPS = 2_000_000

MAX_MAIL_BYTES = 75_000_000
MAX_MAIL_LINES = 2_000_000
MAX_MAIL_PARTS = 10_000
MAX_MAIL_HEADER_CHARS = 20_000

MAX_PDF_PAGES = 5_000
MAX_PDF_OBJECTS = 300_000
MAX_PDF_STREAM_BYTES = 4_000_000
"""The drawing commands of one page, or any other stream but a picture or a font, unpacked."""
MAX_PDF_UNPACKED_BYTES = 50_000_000

MAX_ZIP_MEMBERS = 50_000
MAX_DOCX_UNPACKED_BYTES = 100_000_000
"""The parts that hold text, in a docx, odt or pptx."""
MAX_XLSX_UNPACKED_BYTES = 1_000_000_000
"""The sheets and their shared strings."""
MAX_XLSX_MEMORY_BYTES = 750_000_000
"""The memory of the process that loads the sheets."""
MAX_XLS_BYTES = 30_000_000
MAX_PARQUET_PAGE_BYTES = 150_000_000

MAX_LINE_CHARS = 25_000_000
"""One row of a text table. A longer one stops the table: it is too long to hold."""
MAX_ROW_VALUES = 2_000_000
"""The separators in one row, or the commas and brackets in one JSON object."""
MAX_SENTENCE_TOKENS = 500_000
MAX_LIST_CHARS = 1_000_000
"""A cell that spells out a list of spans or labels."""

HEAD_CHARS = 1_000_000
"""No search for a header, a key or a layout reads on past this much."""
HEADER_SEARCH_ROWS = 30
"""Non-blank rows from which a table's header is worked out."""
KEY_SEARCH_ROWS = 1_000
"""JSON objects in which a named column must appear at least once."""
KEY_SEARCH_CHARS = 10_000_000
