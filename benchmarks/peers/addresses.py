"""Addresses, beside `usaddress`. It has one thread, so sortgate gets one.

They are the held-out rows: on its own training rows, the tagger would need its encoder less.
"""

import time
from collections.abc import Iterator

import usaddress

import sortgate
from benchmarks.peers.timing import Line, in_turn, one_thread
from sortgate.data.rows import HELD_OUT, read_split
from sortgate.task import Paths


def measure() -> Iterator[Line]:
    one_thread()
    paths = Paths("addresses")
    texts = [row.text for split in HELD_OUT for row in read_split(paths.dataset, split, all_rows=True)]
    gate = sortgate.load(paths.bundle)
    ours, theirs = in_turn(
        lambda: gate.predict(texts),
        lambda: list(map(usaddress.parse, texts)),
        rounds=31,
        clock=time.process_time,
    )
    yield Line("addresses a CPU second", len(texts) / ours, len(texts) / theirs)
