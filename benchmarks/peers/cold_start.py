"""`sortgate predict` on one file in a new process, beside importing what it stands on."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.peers.timing import Line, in_turn
from sortgate.task import Paths


def measure() -> Iterator[Line]:
    run = partial(subprocess.run, check=True, capture_output=True)
    ours, theirs = in_turn(
        partial(
            run, [Path(sys.executable).with_name("sortgate"), "predict", Paths("licenses").bundle, "LICENSE"]
        ),
        partial(run, [sys.executable, "-c", "import numpy, onnxruntime, tokenizers"]),
        rounds=15,
    )
    yield Line("ms for a cold predict", 1000 * ours, 1000 * theirs)
