"""Turn addresses whose fields are named into JSON Lines of spans, for `sortgate study --outside`.

python -m benchmarks.spans FILE.jsonl > SPANS.jsonl     # {"text": ..., "components": {"street": ...}}

Each field is found in the text, ignoring case and punctuation. A row whose fields cannot all be placed side
by side is named on standard error and left out.
"""

import argparse
import json
import re
import sys
from itertools import pairwise, product
from pathlib import Path


def places(label: str, value: str, text: str) -> list[tuple[int, int, str]]:
    """A unit keeps its leading #, as in the task's own rows."""
    letters = r"[\W_]*".join(map(re.escape, filter(str.isalnum, value)))
    pattern = (r"(#\W*)?" if label == "unit" else "") + rf"(?<![^\W_]){letters}(?![^\W_])"
    return [(*match.span(), label) for match in re.finditer(pattern, text, re.IGNORECASE)]


def spans(text: str, components: dict[str, str]) -> list[tuple[int, int, str]] | None:
    layouts = map(sorted, product(*(places(label, value, text) for label, value in components.items())))
    return next((found for found in layouts if all(a[1] <= b[0] for a, b in pairwise(found))), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    for number, row in enumerate(map(json.loads, parser.parse_args().file.read_bytes().splitlines()), 1):
        if (found := spans(row["text"], row["components"])) is None:
            print(f"warning: the fields of line {number} cannot be placed.", file=sys.stderr)
        else:
            print(json.dumps({"text": row["text"], "spans": found}))


if __name__ == "__main__":
    main()
