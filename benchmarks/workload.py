"""What the memory and load benchmarks share: the command, and texts to give it."""

import argparse
import json
import random
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from tokenizers import Tokenizer

from sortgate.inputs import Columns, read
from sortgate.runtime.bundle import model_files, read_schema, verify

SORTGATE = [sys.executable, "-c", "from sortgate.cli import main; main()"]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bundle", type=Path)
    parser.add_argument(
        "--texts", type=Path, help="a table or folder to draw from; by default, random tokens"
    )
    return parser


def texts(bundle: Path, source: Path | None) -> Iterator[str]:
    """Endless, and each distinct, so that no cache can flatter the result."""
    verify(bundle)
    rng = random.Random(0)
    if source:
        pool = [record.text for record in islice(read(source, Columns()), 2_000)]
        return (f"{rng.choice(pool)} {number}" for number in count())
    tokenizer = Tokenizer.from_file(str(model_files(bundle).tokenizer))
    ids, length = range(tokenizer.get_vocab_size()), 6 if read_schema(bundle).indexes_text else 30
    return (f"{number} {tokenizer.decode(rng.choices(ids, k=length))}" for number in count())


def write_texts(path: Path, texts: Iterator[str], rows: int) -> None:
    with path.open("w") as file:
        for number, text in enumerate(islice(texts, rows)):
            print(json.dumps({"id": str(number), "text": text}), file=file)
