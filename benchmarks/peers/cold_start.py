"""`sortgate predict` on one file in a new process, beside importing what it stands on.

The encoder is loaded only for an input that needs it, so one such licence is timed too.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sortgate
from benchmarks.peers.timing import Line, in_turn
from sortgate.data.rows import read_split
from sortgate.task import Paths


def measure() -> Iterator[Line]:
    paths, run = Paths("licenses"), partial(subprocess.run, check=True, capture_output=True)
    gate, predict = (
        sortgate.load(paths.bundle),
        [Path(sys.executable).with_name("sortgate"), "predict", paths.bundle],
    )
    with TemporaryDirectory() as scratch:
        text = next(row.text for row in read_split(paths.dataset, "test") if gate.predict([row.text])[0].read)
        (unclear := Path(scratch, "unclear.txt")).write_bytes(text.encode())
        clear, read, theirs = in_turn(
            partial(run, [*predict, "LICENSE"]),
            partial(run, [*predict, unclear]),
            partial(run, [sys.executable, "-c", "import numpy, onnxruntime, tokenizers"]),
            rounds=15,
        )
    yield Line("ms for a cold predict", 1000 * clear, 1000 * theirs)
    yield Line("the same, if the encoder reads it", 1000 * read, 1000 * theirs)
